"""A nonlinear representation: trees boosted on the tasks' duals, which become further features.

`growing` is the place to start reading. Only `booster` needs LightGBM, and only while fitting.
"""
