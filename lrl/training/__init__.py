"""The drivers: the online loop, the optimiser, the certificate. They see only the protocols."""
