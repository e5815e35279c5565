"""Tables in which each group's level drifts in a known way."""

import numpy as np
import pandas as pd
from scipy.signal import lfilter

DEVIATION, TIMESCALE, NOISE = 1.0, 10.0, 0.3


def panel(groups=60, weeks=40, *, first=0, seed=0, drift=DEVIATION):
    """Return a frame of `g`, `week`, `x`, `y`, its noiseless `truth`, and a two-class `label`."""
    rng, kept = np.random.default_rng([seed, first]), np.exp(-1 / TIMESCALE)
    steps = rng.normal(0, drift * np.sqrt(1 - kept**2), (groups, 100 + weeks))
    levels = lfilter([1], [1, -kept], steps)[:, 100:] + rng.normal(size=(groups, 1))
    x = rng.normal(size=(groups, weeks))
    truth = (levels + x * rng.normal(1, 0.5, (groups, 1))).ravel()
    g, week = np.divmod(np.arange(truth.size), weeks)
    y, label = truth + rng.normal(0, NOISE, truth.size), truth + rng.logistic(size=truth.size) > 0
    columns = {"g": g + first, "week": week, "x": x.ravel(), "y": y, "truth": truth, "label": label}
    return pd.DataFrame(columns)


def features(table):
    return table.drop(columns=["y", "truth", "label"])


def covered(model, X, y):
    mean, deviation = model.predict(X, return_std=True)
    return np.abs(np.asarray(y) - mean) < 1.645 * deviation
