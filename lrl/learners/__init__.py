"""Online learners: the paper's two algorithms as printed, and three that tune themselves."""
