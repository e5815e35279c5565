"""`time="date"`, with nothing else set, on nine forecasting benchmarks as they come.

python -m tests.benchmarks.forecasts [DATA_FOLDER] [--rows NAME ...] [--quick] [--check]

`--check` runs `known` and `new`, and fails on a missed bound. `speed` needs the package
statsforecast. `counts` and `scale` need no data.
"""

import functools
import runpy
import time
import warnings

import numpy as np
import pandas as pd

import lrl
from tests.benchmarks.harness import peak_gib, race, require, run_checked, table, worker

# The error of the seasonal naive forecast. Then the error and the interval score of the mean of
# statsforecast's AutoETS and AutoTheta. The error is the MASE, or for carparts the RMSSE.
PEERS = {
    "m3_yearly": (3.172, 2.585, 20.15),
    "m3_quarterly": (1.425, 1.093, 7.966),
    "m3_monthly": (1.146, 0.841, 5.258),
    "tourism_yearly": (3.007, 2.648, 19.47),
    "tourism_quarterly": (1.699, 1.574, 10.43),
    "tourism_monthly": (1.631, 1.537, 10.32),
    "hospital": (0.921, 0.760, 4.425),
    "retail": (0.834, 0.702, 3.839),
    "carparts": (0.901, 0.689, 11.06),
}
# The MASE of one LightGBM model for all series, on new ones.
LIGHTGBM = {
    "m3_quarterly": 1.286,
    "m3_monthly": 1.015,
    "tourism_quarterly": 1.916,
    "tourism_monthly": 2.404,
    "hospital": 0.797,
    "retail": 0.902,
}


@functools.cache
def protocol(data):
    require(data, "Give the folder of public data sets.")
    return runpy.run_path(str(data / "series.py"))


def fitted(train, trees=False):
    model = lrl.MetaRegressor("task", time="date", trees=trees)
    with warnings.catch_warnings(action="ignore", category=lrl.LrlWarning):
        return model.fit(train[["task", "date"]], train["y"])


def measured(data, name, is_new=False, trees=False):
    """Return the error, the interval score, the coverage, the scale and the CPU seconds."""
    rules, columns = protocol(data), ["task", "date"]
    whole = rules["read"](name)
    parts = (
        rules["new_series"](whole, rules["NEW"][name]) if is_new else rules["known_series"](whole)
    )
    (train, support, query), start = parts, time.process_time()
    model = fitted(train, trees)
    model = model.adapt(support[columns], support["y"]) if is_new else model
    found = model.predict(query[columns]), *model.predict_interval(query[columns])
    seconds, scores = (
        time.process_time() - start,
        rules["scores"](whole, rules["LAGS"][name], query, *found),
    )
    error = scores["rmsse" if name == "carparts" else "mase"]
    return error, scores["interval score"], scores["coverage"], model.choice_.scale, seconds


def _names(options, of=PEERS):
    return ["retail"] if options.quick else list(of)


def _mean(ratios):
    return np.exp(np.log(ratios).mean(axis=0))


def known(options):
    rows, ratios, kept = [], [], True
    for name in _names(options):
        (error, score, covered, scale, _), (naive, peer, peers_score) = (
            measured(options.data, name),
            PEERS[name],
        )
        ratios.append((error / peer, score / peers_score))
        kept &= error < min(naive, 1.13 * peer) and 0.8 <= covered <= 0.97
        rows.append(
            (
                name,
                scale,
                f"{error:.3f}",
                naive,
                peer,
                *(f"{r:.3f}" for r in ratios[-1]),
                f"{covered:.0%}",
            )
        )
    errors, scores = _mean(ratios)
    header = ["Known series", "Scale", "lrl", "Seasonal naive", "ETS and Theta", "Ratio"]
    last = ("geometric mean", *[""] * 4, f"{errors:.3f}", f"{scores:.3f}", "")
    table([*header, "Interval score's ratio", "90% intervals cover"], [*rows, last])
    return kept and errors <= 1 and scores <= 0.98


def new(options):
    found = {name: measured(options.data, name, True) for name in _names(options, LIGHTGBM)}
    mean = _mean([own[0] / LIGHTGBM[name] for name, own in found.items()])
    rows = [
        (name, f"{error:.3f}", LIGHTGBM[name], f"{error / LIGHTGBM[name]:.3f}", f"{covered:.0%}")
        for name, (error, _, covered, *_) in found.items()
    ]
    last = ("geometric mean", "", "", f"{mean:.3f}", "")
    table(["New series", "lrl", "LightGBM", "Ratio", "90% intervals cover"], [*rows, last])
    return mean <= 1.02


def trees(options):
    def row(name, is_new):
        boosted, plain = (
            np.array(measured(options.data, name, is_new, t)[:2]) for t in (True, False)
        )
        return name, "new" if is_new else "known", *(f"{ratio:.3f}" for ratio in boosted / plain)

    cases = [(name, False) for name in _names(options)] + [
        (name, True) for name in _names(options, LIGHTGBM)
    ]
    table(
        ["With trees, over without", "Series", "Error", "Interval score"],
        (row(*case) for case in cases),
    )


def speed(options):
    from statsforecast.models import AutoETS

    rules, seconds = protocol(options.data), {}
    measured(options.data, "retail")
    AutoETS().forecast(np.arange(20.0), 1)
    for name in _names(options):
        past, _, future = rules["known_series"](rules["read"](name))
        horizons, start = future.groupby("task").size(), time.process_time()
        with warnings.catch_warnings(action="ignore"):
            for task, y in past.groupby("task")["y"]:
                AutoETS(rules["LAGS"][name]).forecast(
                    y.to_numpy(float), int(horizons[task]), level=[90]
                )
        seconds[name] = time.process_time() - start, measured(options.data, name)[-1]
    seconds["all"] = np.sum(list(seconds.values()), axis=0)
    rows = [
        (name, f"{ours:.1f}", f"{peer:.1f}", f"{ours / peer:.2f}")
        for name, (peer, ours) in seconds.items()
    ]
    table(["CPU seconds to fit and forecast", "lrl", "AutoETS", "Ratio"], rows)


def _monthly(series, months, spread):
    """Return a table of series whose logarithms walk, and their means."""
    rng, (g, t) = np.random.default_rng(0), np.divmod(np.arange(series * months), months)
    walks = 0.05 * rng.normal(size=(series, months)).cumsum(axis=1).ravel()
    means = np.exp(
        3 + spread * rng.normal(size=series)[g] + walks + 0.2 * rng.normal(size=12)[t % 12]
    )
    return pd.DataFrame(
        {"g": g, "date": pd.date_range("2020", periods=months, freq="MS")[t]}
    ), means


def counts(options):
    X, means = _monthly(60, 48, 0.5)
    y = np.random.default_rng(1).poisson(means)
    models = [lrl.MetaRegressor("g", time="date", loss=loss) for loss in ("poisson", "squared")]
    poisson, squared = race(*(functools.partial(model.fit, X, y) for model in models), repeats=3)
    table(
        ["Seconds to fit 2,880 counts", "Squared", "Ratio"],
        [(f"{poisson:.2f}", f"{squared:.2f}", f"{poisson / squared:.1f}")],
    )


def _large(series):
    X, means = _monthly(series, 36, 2.0)
    y, start = means * np.random.default_rng(1).lognormal(0, 0.1, len(X)), time.process_time()
    lrl.MetaRegressor("g", time="date").fit(X, y).forecast(12, interval=0.9)
    return time.process_time() - start, peak_gib()


def scale(options):
    rows = []
    for series in (100, 1000) if options.quick else (10_000, 100_000):
        with worker() as run:
            run(_large, 100)
            rows.append((f"{series:,}", *(f"{figure:.3g}" for figure in run(_large, series))))
    table(["Series of 36 months", "CPU seconds to fit and forecast", "Peak GiB"], rows)


def main():
    run_checked(__doc__, (known, new), (trees, speed, counts, scale))


if __name__ == "__main__":
    main()
