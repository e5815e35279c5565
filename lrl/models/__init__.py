"""The scikit-learn estimators, their tuning and evaluation, and the model file."""
