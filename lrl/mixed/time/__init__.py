"""Time: a level that drifts in each group, and what its forecasts still lack in variance.

`drift` is the place to start reading.
"""
