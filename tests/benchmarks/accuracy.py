"""The estimators on public data, with default arguments, by the protocol that lies beside the data.

python -m tests.benchmarks.accuracy DATA_FOLDER [--rows NAME ...] [--quick] [--check]

`tables`, `suite`, `crossed` and `omniglot` measure error, and `--check` runs only them and fails on
a missed bound. `gpboost` needs that package.
"""

import functools
import runpy
import sys
import time
from statistics import NormalDist

import numpy as np
import pandas as pd

import lrl
from tests.benchmarks.harness import require, run_checked, table

# The best of lme4, statsmodels, GPBoost and gradient boosting, and the bound that lrl must keep.
ERRORS = {
    "computers": (1.916, 1.935),
    "school": (10.145, 10.18),
    "cheese": (0.271, 0.274),
    "bank": (0.493, 0.492),
    "landmine": (0.185, 0.182),
}
# Shrinkage LDA's accuracy from so many examples a class, and lrl's bound.
ACCURACIES = {1: (0.675, 0.67), 5: (0.828, 0.82)}
COVERAGE = (0.86, 0.94)
# On each of SPLITS, the bound of lrl's RMSE, and the best of LightGBM, CatBoost and GPBoost. lrl
# must keep the bounds in the geometric mean, and may pass none by over 1%.
SUITE = {
    "gapminder": ((2.963, 3.758), (2.586, 1.852), (4.904, 3.810)),
    "txhousing": ((0.2871, 0.1643), (0.2695, 0.1369), (0.3034, 0.1657)),
    "parkinsons": ((1.894, 2.049), (1.369, 0.2059), (3.617, 2.202)),
    "imports": ((0.9542, 0.9337), (0.8433, 0.7781), (1.387, 1.121)),
    "baseball": ((1.281, 1.257), (1.202, 1.177), (1.504, 1.508)),
    "juice": ((0.5389, 0.4011), (0.5081, 0.3711), (0.5651, 0.5497)),
    "hotel": ((0.4585, 0.1292), (0.4257, 0.1321)),
    "houses": ((0.2086, 0.1820), (0.1697, 0.1592)),
    "mhc": ((0.2329, 0.2314), (0.1952, 0.1845)),
}
SPLITS = ("new groups", "known groups", "future")
# The published mean squared errors of a linear mixed model and of the best peer, and lrl's bound.
CROSSED = {"insteval": (1.445, 1.442, 1.446), "spotify": (0.01111, 0.00851, 0.0106)}


def protocol(options):
    require(options.data, "Give the folder of public data sets.")
    return runpy.run_path(str(options.data / "protocol.py"))


def suite_rules(data):
    require(data, "Give the folder of public data sets.")
    sys.path.append(str(data))
    return runpy.run_path(str(data / "suite.py"))


def timed(function, *arguments):
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def ours(rules, name, seed, refit=False, **arguments):
    """Return the error, the seconds of the fit, and the share that 90% intervals cover."""
    target, kind, _ = rules["TABLES"][name]
    parts = rules["load"](name, seed)
    parts = (pd.concat(parts[: 1 + refit]), *parts[1:])
    train, support, query = ((part.drop(columns=target), part[target]) for part in parts)
    estimator = lrl.MetaRegressor if kind == "regression" else lrl.MetaClassifier
    model, seconds = timed(estimator(task="task", **arguments).fit, *train)
    model, (X, y) = model.adapt(*support), query
    if kind != "regression":
        return rules["log_loss"](y, model.predict_proba(X)[:, 1]), seconds, np.nan
    predicted, std = model.predict(X, return_std=True)
    covered = np.abs(y - predicted) <= NormalDist().inv_cdf(0.95) * std
    return rules["rmse"](y, predicted), seconds, covered.mean()


def tables(options):
    rules, rows, kept = protocol(options), [], True
    for name, (peer, bound) in ERRORS.items():
        seeds = rules["SEEDS"][: 1 if options.quick else None]
        error, _, covered = np.mean([ours(rules, name, seed) for seed in seeds], axis=0)
        met = error <= bound and (np.isnan(covered) or COVERAGE[0] <= covered <= COVERAGE[1])
        share = "" if np.isnan(covered) else f"{covered:.1%}"
        rows.append((name, f"{error:.4f}", peer, bound, share, "yes" if met else "**no**"))
        kept &= met
    table(["Table", "lrl", "Best peer", "Bound", "90% intervals cover", "Kept"], rows)
    return kept


def scored(parts, **arguments):
    """Return a regressor's RMSE on (train, support, query), its fit's seconds, and its coverage."""
    train, support, (X, y) = ((part.drop(columns="y"), part["y"]) for part in parts)
    model, seconds = timed(lrl.MetaRegressor(task="task", **arguments).fit, *train)
    model = model.adapt(*support) if len(support[1]) else model
    predicted, std = model.predict(X, return_std=True)
    covered = np.abs(y - predicted) <= NormalDist().inv_cdf(0.95) * std
    return np.sqrt(np.mean((y - predicted) ** 2)), seconds, covered.mean()


@functools.cache
def cell(data, name, split, **arguments):
    """Return `scored` for one of the suite's tables under one of SPLITS."""
    rules = suite_rules(data)
    frame, (shots, column) = rules["read"](name), rules["TABLES"][name]
    more = {"new groups": [shots], "known groups": [], "future": [column]}[split]
    return scored(rules[split.replace(" ", "_")](frame, *more), **arguments)


def suite(options):
    rows, ratios = [], []
    for name, recorded in SUITE.items():
        row = [name, "", "", ""]
        for k, (bound, peer) in enumerate(recorded[: 1 if options.quick else None]):
            error = cell(options.data, name, SPLITS[k])[0]
            ratios.append(error / bound)
            row[1 + k] = f"{error:#.4g} ({error / bound:.3f}, {error / peer:.2f})"
        rows.append(row)
    table(["RMSE (over its bound, over the best peer's)", *SPLITS], rows)
    mean = np.exp(np.mean(np.log(ratios)))
    print(f"\nOver the bounds: {mean:.4f} in the geometric mean, and {max(ratios):.4f} at worst.")
    return mean <= 1 and max(ratios) <= 1.01


def crossed(options):
    rules, rows, kept = suite_rules(options.data), [], True
    for name, (linear, peer, bound) in CROSSED.items():
        folds = (rules["published_fold"](name, k) for k in range(1, 2 if options.quick else 6))
        errors, seconds, _ = np.transpose(
            [scored(f, factors=rules["CROSSED"][name]) for f in folds]
        )
        error = np.mean(errors**2)
        rows.append((name, f"{error:.5g}", linear, peer, bound, f"{seconds.mean():.1f}"))
        kept &= error <= bound
    table(["Mean squared error", "lrl", "Linear mixed", "Best peer", "Bound", "Seconds"], rows)
    return kept


def refitted(options):
    """The mixed models are fitted anew with the new tasks' labelled rows. Do the same."""
    rules = protocol(options)
    seeds = rules["SEEDS"][: 1 if options.quick else None]
    errors = (np.mean([ours(rules, name, seed, True)[0] for seed in seeds]) for name in ERRORS)
    table(list(ERRORS), [[f"{error:.4f}" for error in errors]])


def omniglot(options):
    rules = protocol(options)
    known, unseen = rules["omniglot"]()
    labels = np.repeat(np.arange(len(known)), known.shape[1])
    model, seconds = timed(lrl.FewShotEmbedding().fit, known.reshape(len(labels), -1), labels)
    embedded = model.transform(unseen.reshape(-1, unseen.shape[2])).reshape(*unseen.shape[:2], -1)
    reached = {shots: rules["five_way_accuracy"](embedded, shots) for shots in ACCURACIES}
    rows = [(shots, f"{reached[shots]:.4f}", *others) for shots, others in ACCURACIES.items()]
    table([f"Omniglot shots (fit in {seconds:.0f} s)", "lrl", "Shrinkage LDA", "Bound"], rows)
    return all(reached[shots] >= bound for shots, (_, bound) in ACCURACIES.items())


def theirs(rules, name, seed):
    """Return GPBoost's error and seconds. It is fitted on the new tasks' labelled rows too."""
    import gpboost

    target, kind, _ = rules["TABLES"][name]
    train, support, query = rules["load"](name, seed)
    frame, n = pd.concat([train, support, query]), len(train) + len(support)
    X = pd.get_dummies(frame.drop(columns=["task", target]), drop_first=True).to_numpy(float)
    X = (X - X[:n].mean(axis=0)) / np.maximum(X[:n].std(axis=0), 1e-12)
    groups, fixed = pd.factorize(frame["task"])[0], np.column_stack([np.ones(len(X)), X])

    def fit(method):
        model = gpboost.GPModel(
            group_data=groups[:n],
            group_rand_coef_data=X[:n],
            ind_effect_group_rand_coef=[1] * X.shape[1],
            likelihood="gaussian" if kind == "regression" else "bernoulli_logit",
            matrix_inversion_method=method,
            num_parallel_threads=1,
        )
        return model.fit(y=frame[target].to_numpy(float)[:n], X=fixed[:n])

    # Its default is the faster only now and then, and on the two-class tables takes minutes.
    methods = ["cholesky", "default"] if kind == "regression" else ["cholesky"]
    model, seconds = min((timed(fit, method) for method in methods), key=lambda run: run[1])
    predicted = model.predict(
        group_data_pred=groups[n:], group_rand_coef_data_pred=X[n:], X_pred=fixed[n:]
    )["mu"]
    return rules["rmse" if kind == "regression" else "log_loss"](query[target], predicted), seconds


def gpboost(options):
    rules = protocol(options)
    for name in ("cheese", "landmine"):
        ours(rules, name, 1)
    runs = {name: (*ours(rules, name, 0)[:2], *theirs(rules, name, 0)) for name in ERRORS}
    rows = [(n, f"{a:.4f}", f"{s:.2f}", f"{b:.4f}", f"{t:.2f}") for n, (a, s, b, t) in runs.items()]
    _, mine, _, peer = np.sum(list(runs.values()), axis=0)
    rows.append((f"all: {mine / peer:.2f} of the time", "", f"{mine:.2f}", "", f"{peer:.2f}"))
    table(["Table, first split", "lrl", "Seconds", "GPBoost", "Seconds"], rows)


def main():
    run_checked(__doc__, (tables, suite, crossed, omniglot), (refitted, gpboost))


if __name__ == "__main__":
    main()
