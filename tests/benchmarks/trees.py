"""`trees=True`, with nothing chosen for any table, beside the linear fit and boosted peers.

python -m tests.benchmarks.trees [DATA_FOLDER] [--rows NAME ...] [--quick] [--brief] [--check]

`--check` runs all but `catboost` and `scale`, and fails on a missed bound. `catboost`
needs that package. `planted` and `scale` need no data. `linear` is the `suite` of accuracy.py,
whose fits this `suite` needs too.
"""

import numpy as np
import pandas as pd

import lrl
from tests.benchmarks import accuracy
from tests.benchmarks.accuracy import ERRORS, SPLITS, SUITE, cell, scored, suite_rules, timed
from tests.benchmarks.harness import peak_gib, run_checked, table, worker
from tests.models.curved import curved

# The bounds of the RMSE on new and on known groups, to be kept within 1% in the geometric mean.
BOUNDS = {
    "gapminder": (2.158, 1.813),
    "txhousing": (0.1560, 0.1466),
    "parkinsons": (0.934, 1.028),
    "imports": (0.9429, 0.8260),
    "baseball": (1.247, 1.160),
    "juice": (0.3931, 0.3592),
    "hotel": (0.1278, 0.1314),
    "houses": (0.1952, 0.1582),
    "mhc": (0.2329, 0.1952),
}
# The best published mean squared error, and lrl's bound.
PUBLISHED = {"spotify": (0.00851, 0.0084), "wages": (0.0830, 0.082), "insteval": (1.442, 1.446)}
# The splits that `--brief` omits, by table and time column. Each takes a minute or two.
LONGEST = {
    ("mhc", None): ("known groups",),
    ("juice", "week"): ("new groups", "known groups"),
    ("baseball", "year"): SPLITS,
}


def peers(options, name, time=None):
    """Yield the place in SPLITS of each cell to fit, and its best peer's RMSE."""
    # Without `time`, the future has no bound.
    omitted = (*LONGEST.get((name, time), ()), *([] if time else ["future"]))
    for k, (_, peer) in enumerate(SUITE[name]):
        if not (options.brief and SPLITS[k] in omitted):
            yield k, peer


def boosted(options, name, split, time=None):
    return cell(options.data, name, split, trees=True, time=time)


def linear(options):
    return accuracy.suite(options)


def suite(options):
    rows, over_bound, over_linear, over_peer = [], [], [], []
    for name in list(SUITE)[: 2 if options.quick else None]:
        row = [name, "", "", ""]
        for k, peer in peers(options, name):
            error = boosted(options, name, SPLITS[k])[0]
            plain = cell(options.data, name, SPLITS[k])[0]
            # Without `time`, no hold-out sees how an extrapolation will do. `drifting` bounds that.
            if SPLITS[k] != "future":
                over_bound.append(error / BOUNDS[name][k])
                over_linear.append(error / plain)
            over_peer.append(error / peer)
            row[1 + k] = f"{error:#.4g} ({error / plain:.3f}, {error / peer:.3f})"
        rows.append(row)
    table(["RMSE (over the linear fit's, over the best peer's)", *SPLITS], rows)
    mean, ahead = np.exp(np.mean(np.log(over_bound))), np.sum(np.array(over_peer) < 1)
    print(f"\nAhead in {ahead} of {len(over_peer)}. Over the bounds: {mean:.3f} (geometric mean).")
    return mean <= 1.01 and max(over_linear) <= 1.01


def drifting(options):
    """The same cells, with `time=` where the table has one."""
    tables, rows, ratios, shares = suite_rules(options.data)["TABLES"], [], [], []
    for name in list(SUITE)[: 2 if options.quick else None]:
        row, time = [name, "", "", "", "", ""], tables[name][1]
        for k, peer in peers(options, name, time):
            error, seconds, covered = boosted(options, name, SPLITS[k], time)
            ratios.append(error / peer)
            row[1 + k], row[5] = f"{error:#.4g} ({error / peer:.3f})", f"{seconds:.0f}"
            if SPLITS[k] == "future":
                shares.append(covered)
                row[4] = f"{covered:.0%}"
        rows.append(row)
    table(["RMSE (over the best peer's)", *SPLITS, "Its 90% intervals cover", "Seconds"], rows)
    ahead = np.sum(np.array(ratios) < 1)
    print(
        f"\nAhead in {ahead} of {len(ratios)}. The worst is {max(ratios):.3f} of the best peer's."
    )
    # `--brief` omits one of the cells in which lrl is behind.
    most_behind = 6 if options.brief else 7
    return len(ratios) - ahead <= most_behind and max(ratios) <= 1.08 and min(shares) >= 0.8


def small(options):
    rules, rows = accuracy.protocol(options), {}
    for name in ERRORS:
        seeds = rules["SEEDS"][: 1 if options.quick else None]
        runs = [[accuracy.ours(rules, name, s, trees=t) for s in seeds] for t in (True, False)]
        rows[name] = np.mean(runs, axis=1)
    cells = [
        (n, f"{a[0]:.4f}", f"{b[0]:.4f}", f"{a[2]:.1%}" * int(a[2] > 0))
        for n, (a, b) in rows.items()
    ]
    table(["Table", "Trees", "Linear", "90% intervals cover"], cells)
    return all(trees[0] <= 1.01 * plain[0] for trees, plain in rows.values())


def published(options):
    rules, rows, kept = suite_rules(options.data), [], True
    for name, (peer, bound) in PUBLISHED.items():
        folds = (rules["published_fold"](name, k) for k in range(1, 2 if options.quick else 6))
        runs = [scored(fold, factors=rules["CROSSED"][name], trees=True) for fold in folds]
        errors, seconds, _ = np.transpose(runs)
        rows.append((name, f"{np.mean(errors**2):.4g}", peer, bound, f"{seconds.mean():.1f}"))
        kept &= np.mean(errors**2) <= bound
    table(["Mean squared error", "lrl", "Best published", "Bound", "Seconds"], rows)
    return kept


def _lightgbm(train, support, query):
    """LightGBM with the group as a category, on all labelled rows, and its rounds chosen on 15%."""
    import lightgbm

    X = pd.concat([part.X for part in (train, support, query)]).astype({"g": "category"})
    y = np.append(train.labels, support.labels)
    known, held = X[: len(y)], np.random.default_rng(0).random(len(y)) < 0.15
    parameters = {"objective": "binary", "learning_rate": 0.05, "verbosity": -1, "num_threads": 1}
    tuning, scoring = (lightgbm.Dataset(known[rows], y[rows]) for rows in (~held, held))
    stop = lightgbm.early_stopping(50, verbose=False)
    rounds = lightgbm.train(parameters, tuning, 2000, [scoring], callbacks=[stop]).best_iteration
    return lightgbm.train(parameters, lightgbm.Dataset(known, y), rounds).predict(X[len(y) :]) > 0.5


def _mistakes(seed, groups):
    train, support, query = curved(groups, 24, differ=1.5, seed=seed).split(0.7 * groups, 10)
    answers = [_lightgbm(train, support, query)]
    for loss in ("logistic", "hinge"):
        for trees in (True, False):
            model = lrl.MetaClassifier("g", loss=loss, trees=trees).fit(train.X, train.labels)
            answers.append(model.adapt(support.X, support.labels).predict(query.X))
    return np.mean(np.array(answers) != query.labels, axis=1)


def planted(options):
    runs = [
        _mistakes(seed, 100 if options.quick else 600) for seed in range(1 if options.quick else 3)
    ]
    peer, *ours = np.mean(runs, axis=0)
    rows = list(zip(("logistic", "hinge"), ours[::2], ours[1::2], strict=True))
    cells = [(loss, f"{trees:.3f}", f"{plain:.3f}", f"{peer:.3f}") for loss, trees, plain in rows]
    table(["Error rate on new groups", "Trees", "Linear", "LightGBM"], cells)
    return all(trees < min(plain, peer) for _, trees, plain in rows)


def _catboost(train, support, threads):
    from catboost import CatBoostRegressor

    X = pd.concat([train, support])
    y, texts = X.pop("y"), list(X.select_dtypes(exclude="number"))
    peer = CatBoostRegressor(thread_count=threads, verbose=0, allow_writing_files=False)
    return timed(peer.fit, X.fillna(dict.fromkeys(texts, "")), y, texts)[1]


def catboost(options):
    rules, seconds = suite_rules(options.data), {}
    boosted(options, "txhousing", SPLITS[0])
    for name, (shots, _) in list(rules["TABLES"].items())[: 2 if options.quick else None]:
        parts, seconds[name] = rules["new_groups"](rules["read"](name), shots), []
        for threads in (1, 2):
            seconds[name].append(scored(parts, trees=True, n_jobs=threads)[1])
            seconds[name].append(_catboost(*parts[:2], threads))
    seconds["all"] = np.sum(list(seconds.values()), axis=0)
    rows = [(name, *(f"{s:.1f}" for s in row)) for name, row in seconds.items()]
    table(["Seconds to fit", "lrl", "CatBoost", "lrl, two threads", "CatBoost, two threads"], rows)


def _large(groups):
    rows = curved(groups, 20, differ=1.5, others=17)
    model, seconds = timed(lrl.MetaRegressor("g", trees=True).fit, rows.X, rows.y)
    peak, (_, predicting) = peak_gib(), timed(model.predict, rows.X)
    return seconds, peak, predicting, " and ".join(str(s.rounds) for s in model.choice_.trees)


def scale(options):
    rows = []
    for groups in (100, 1000) if options.quick else (5000, 50_000):
        with worker() as run:
            run(_large, 100)
            *figures, rounds = run(_large, groups)
        rows.append((f"{20 * groups:,}", *(f"{figure:.3g}" for figure in figures), rounds))
    table(
        ["Rows × 20 features", "Seconds to fit", "Peak GiB", "Seconds to predict", "Rounds"], rows
    )


def main():
    run_checked(__doc__, (linear, suite, drifting, small, published, planted), (catboost, scale))


if __name__ == "__main__":
    main()
