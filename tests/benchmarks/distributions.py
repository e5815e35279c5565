"""Whether quantiles and the intervals of totals hold what they claim to.

python -m tests.benchmarks.distributions [DATA_FOLDER] [--rows NAME ...] [--quick] [--check]

Only `totals` needs the data. `--check` runs `quantiles` and `totals`, and fails on a missed bound.
"""

import time

import numpy as np

from tests.benchmarks.forecasts import fitted, protocol
from tests.benchmarks.harness import peak_gib, run_checked, table, worker
from tests.models.targets import KINDS, SHARES, estimator, planted, shares_below

TOTALS = {
    "retail": (["task"], ["state", "date"], ["date"]),
    "hospital": (["task"],),
    "tourism_quarterly": (["task"],),
}


def quantiles(options):
    rows, worst = [], 0.0
    for kind in KINDS:
        draw = planted(kind, 100 if options.quick else 1000)
        model = estimator(kind).fit(*draw(10))
        found = [shares_below(model, *draw(8, new)) for new in (False, True)]
        rows.append((kind, *(", ".join(f"{share:.3f}" for share in own) for own in found)))
        worst = max(worst, np.abs(np.subtract(found, SHARES)).max())
    table(["The shares below 0.05, 0.5 and 0.95", "Known groups", "New groups"], rows)
    return worst <= 0.03


def totals(options):
    rules, rows, kept = protocol(options.data), [], True
    for name in ["retail"] if options.quick else TOTALS:
        train, _, query = rules["known_series"](rules["read"](name))
        model = fitted(train)
        mean, deviation = model.predict(query, return_std=True)
        query = query.assign(mean=mean, variance=deviation**2)
        for by in TOTALS[name]:
            found, sums = model.predict_totals(query, by), query.groupby(by).sum(numeric_only=True)
            y = sums["y"].to_numpy()
            covered = np.mean((found["lower"] <= y) & (y <= found["upper"]))
            added = np.mean(np.abs(y - sums["mean"]) <= 1.645 * np.sqrt(sums["variance"]))
            rows.append((name, " and ".join(by), len(y), f"{covered:.0%}", f"{added:.0%}"))
            # A dozen totals cannot measure a coverage.
            kept &= len(y) < 50 or 0.8 <= covered <= 0.97
    table(["Series", "Totals by", "Totals", "90% intervals cover", "If variances add"], rows)
    return kept


def _large(groups):
    draw = planted("squared", groups)
    model, X = estimator("squared").fit(*draw(10)), draw(10)[0]
    start = time.process_time()
    model.predict_interval(X)
    middle, before = time.process_time(), peak_gib()
    model.predict_totals(X, "g")
    return (time.process_time() - middle) / (middle - start), before, peak_gib()


def scale(options):
    rows = []
    for groups in (100, 1000) if options.quick else (10_000, 100_000):
        with worker() as run:
            run(_large, 100)
            rows.append((f"{10 * groups:,}", *(f"{x:.3g}" for x in run(_large, groups))))
    header = "Time over predict_interval's", "Peak GiB before", "After"
    table(["Rows, in totals of ten", *header], rows)


def main():
    run_checked(__doc__, (quantiles, totals), (scale,))


if __name__ == "__main__":
    main()
