"""The paper inside the estimators: its optimum with a certificate, and its online learner."""
