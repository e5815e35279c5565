"""Time: a level that drifts in each group, and the check of a fit's forecasts on its latest rows.

`drift` is the place to start reading.
"""
