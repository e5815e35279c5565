"""Counts, choices and many classes, with default arguments.

python -m tests.benchmarks.families DATA_FOLDER [--rows NAME ...] [--quick] [--check]

`--check` fails on a missed bound, or on a loss to the pooled model at 10 classes or more.
"""

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, mean_poisson_deviance

import lrl
from tests.benchmarks.accuracy import suite_rules, timed
from tests.benchmarks.harness import run_checked, table
from tests.models import families

# The best peer's error, and the bound that lrl must keep.
COUNTS, CHOICES = (2.513, 2.50), (0.938, 0.865)


def _adapted(estimator, parts):
    train, support, query = ((part.drop(columns="y"), part["y"].to_numpy()) for part in parts)
    return estimator.fit(*train).adapt(*support), *query


def public(options):
    rules, rows, kept = suite_rules(options.data), [], True
    for trees in (False, True):
        estimator = lrl.MetaRegressor("task", loss="poisson", trees=trees)
        model, X, y = _adapted(estimator, rules["counts"]())
        deviance, (lower, upper) = (
            mean_poisson_deviance(y, model.predict(X)),
            model.predict_interval(X),
        )
        covered = np.mean((lower <= y) & (y <= upper))
        model, X, y = _adapted(
            lrl.MetaChoice("task", "choice_set", trees=trees), rules["choices"]()
        )
        surprise = -np.log(model.predict_proba(X)[y == 1, -1]).mean()
        rows.append(("detailing", trees, f"{deviance:.3f}", *COUNTS, f"{covered:.1%}"))
        rows.append(("camera", trees, f"{surprise:.3f}", *CHOICES, ""))
        kept &= deviance <= COUNTS[1] and surprise <= CHOICES[1]
    table(["Table", "Trees", "lrl", "Best peer", "Bound", "90% intervals cover"], sorted(rows))
    return kept


def classes(options):
    rows, kept = [], True
    for k in (3, 10) if options.quick else (3, 10, 20, 50):
        for spread in (0.0, 0.7):
            draw = families.classes(k, spread=spread)
            (X, y, _), (later, truth, _) = draw(30), draw(100)
            seen, labels = np.isin(truth, y), np.unique(y)
            later, truth = later[seen], truth[seen]
            model, seconds = timed(lrl.MetaClassifier("group").fit, X, y)
            rival = LogisticRegression(C=100, max_iter=1000)
            peer_seconds = timed(rival.fit, X.drop(columns="group"), y)[1]
            found = model.predict_proba(later), rival.predict_proba(later.drop(columns="group"))
            ours, pooled = (log_loss(truth, chances, labels=labels) for chances in found)
            rows.append(
                (k, spread, f"{ours:.3f}", f"{pooled:.3f}", f"{seconds / peer_seconds:.0f}")
            )
            kept &= k < 10 or ours <= pooled
    table(["Classes", "Groups' deviation", "lrl", "Pooled multinomial", "Time over its"], rows)
    return kept


def coverage(options):
    rows, kept = [], True
    for excess in (0.0, 0.3, 2.0):
        draw = families.counts(200, level=2.5, spread=1.3, excess=excess)
        model = lrl.MetaRegressor("group", loss="poisson", exposure="days")
        model, (later, y, _) = model.fit(*draw(np.tile([3, 40], 100))[:2]), draw(100)
        (lower, upper), predicted = model.predict_interval(later), model.predict(later)
        inside, is_long = (lower <= y) & (y <= upper), later["group"].to_numpy() % 2 == 1
        low, high = np.quantile(predicted, [0.25, 0.75])
        shares = [
            inside[own].mean() for own in (~is_long, is_long, predicted < low, predicted > high)
        ]
        rows.append((f"μ + {excess:g}μ²", *(f"{share:.0%}" for share in shares)))
        kept &= min(shares) > 0.85
    table(["Variance", "Groups of 3 rows", "Of 40", "Lowest quarter of means", "Highest"], rows)
    return kept


def main():
    run_checked(__doc__, (public, classes, coverage), ())


if __name__ == "__main__":
    main()
