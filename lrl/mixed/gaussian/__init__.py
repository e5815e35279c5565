"""The linear mixed model on weighted Gaussian rows. It knows of no family."""
