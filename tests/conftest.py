"""Every run draws the same examples. `--hypothesis-profile=thorough` draws many new ones."""

from hypothesis import HealthCheck, settings

# An example's time includes numba's compilation, so no limit on it can hold.
patient = settings(deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow])
settings.register_profile("seeded", patient, derandomize=True, max_examples=20)
settings.register_profile("thorough", patient, derandomize=False, max_examples=400)
settings.load_profile("seeded")
