"""Gross errors in a regression's target, which are set aside before the mixed model sees them.

They would spoil a model, so `screen` finds them among whole groups by their `departures` from
medians, unless they have `causes`. `later` judges further rows under the model, and `record` keeps
the list.
"""
