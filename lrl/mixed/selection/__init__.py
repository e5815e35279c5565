"""What `fit` chooses on a sample of the groups. `planning` is the place to start reading."""
