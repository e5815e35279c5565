"""Time: each series has a level, a damped slope, a swing and a season, all of which move.

`dynamics` is the place to start reading. `drift` serves only models from files of format 2.
"""
