"""The estimators: scikit-learn's interface over a `Fitted`."""
