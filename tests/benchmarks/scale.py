"""Time and peak memory on large problems, each in a process of its own.

python -m tests.benchmarks.scale [DATA_FOLDER] [--rows NAME ...] [--quick]

`sentiment` needs the folder that holds sentiment.npz.
"""

import tempfile
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

import lrl
from tests.benchmarks.harness import command_line, peak_gib, table, worker

VERBS = ["learn", "optimize"]


class Cost(NamedTuple):
    seconds: float
    peak: float  # MiB, of the whole process
    added: float  # MiB, of the data and the work
    reached: str


def peak():
    return 1024 * peak_gib()


def measure(verb, make, model):
    run = partial(getattr(lrl, verb), **model)
    with threadpool_limits(1):
        run(planted(20, 5, 4))
        before, tasks, start = peak(), make(), time.perf_counter()
        result = run(tasks)
        seconds = time.perf_counter() - start
    if verb == "learn":
        losses = [loss for _, loss in result.history]
        quarter = max(len(losses) // 4, 1)
        reached = f"loss {np.mean(losses[:quarter]):.3f} → {np.mean(losses[-quarter:]):.3f}"
    else:
        passes, certificate = result.history[-1]
        reached = f"{passes} passes, gap {certificate.gap:.2g}, {result.status.name.lower()}"
    return Cost(seconds, peak(), peak() - before, reached)


def cost(verb, make, **model):
    """Run `lrl.verb(make(), **model)` in a new process. Only a generator's work is timed too."""
    with worker() as run:
        return run(measure, verb, make, model)


def streamed(T, m=20, d=50):
    return lrl.datasets.Planted(d).tasks(T, m, classify=True)


def planted(T, m, d):
    return list(streamed(T, m, d))


def documents(T, d, m=20, words=50):
    """Rows of words with Zipf frequencies, labelled by three directions that all tasks share."""
    rng = np.random.default_rng(0)
    topics, tasks = rng.standard_normal((d, 3)), []
    for _ in range(T):
        columns = (d ** rng.random(m * words)).astype(int) - 1
        X = sparse.csr_array(
            (np.full(m * words, words**-0.5), columns, np.arange(m + 1) * words), shape=(m, d)
        )
        score = X @ topics @ rng.standard_normal(3)
        tasks.append(lrl.Task(X, np.where(score > np.median(score), 1, -1)))
    return tasks


def reviews(path):
    from sklearn.preprocessing import normalize

    X, stored = normalize(sparse.load_npz(path).tocsr().astype(float)), np.load(path)
    task, y = stored["task"], np.where(stored["y"] > 0, 1, -1)
    return [lrl.Task(X[task == name], y[task == name]) for name in np.unique(task)]


def show(cases):
    cells = (
        (work, f"{spent.seconds:.1f}", f"{spent.peak:,.0f}", spent.reached) for work, spent in cases
    )
    table(["Work", "Seconds", "Peak MiB", "Reached"], cells)


def stream(options):
    T = 10_000 if options.quick else 1_000_000
    spent = cost("learn", partial(streamed, T), loss="hinge", lam=1e-3)
    show([(f"`learn`, {T:,} hinge tasks, generated meanwhile", spent)])


def wide(options):
    T, d = (50, 10_000) if options.quick else (500, 100_000)
    run = partial(cost, make=partial(documents, T, d), loss="logistic", lam=1e-4, rank=32)
    show((f"`{verb}`, {T} sparse tasks, d = {d:,}, rank 32", run(verb)) for verb in VERBS)


def sentiment(options):
    if options.data is None:
        print("\nsentiment.npz was left out: give the folder that holds it.")
        return
    make, rank = partial(reviews, options.data / "sentiment.npz"), 4 if options.quick else 32
    run = partial(cost, make=make, loss="logistic", lam=1e-5, rank=rank)
    work = f"sentiment.npz (Blitzer, Dredze and Pereira, 2007), rank {rank}"
    show((f"`{verb}`, {work}", run(verb)) for verb in VERBS)


def growth(options):
    # What grows, its place in (T, m, d), the smaller size, and the rank.
    cases = [
        ("tasks", 0, [2000, 20, 50], None),
        ("rows", 1, [200, 200, 50], None),
        ("features", 2, [100, 20, 1500], 16),
    ]

    def cells(verb, what, place, size, rank):
        size = np.array(size) // [10 if options.quick else 1, 1, 1]
        small, large = (
            cost(verb, partial(planted, *shape.tolist()), loss="logistic", lam=1e-3, rank=rank)
            for shape in (size, size * np.where(np.arange(3) == place, 10, 1))
        )
        ratios = large.seconds / small.seconds, large.added / max(small.added, 1)
        return (
            f"`{verb}`, 10× the {what} from T, m, d = {', '.join(map(str, size))}",
            f"{small.seconds:.2f} → {large.seconds:.2f}",
            f"{small.added:,.0f} → {large.added:,.0f}",
            *(f"{ratio:.1f}×" for ratio in ratios),
            f"{small.reached}; {large.reached}",
        )

    header = ["Work", "Seconds", "MiB, data included", "Time", "Memory", "Reached"]
    table(header, (cells(verb, *case) for verb in VERBS for case in cases))


def _grouped(T, m=20, d=20):
    # Imported at the top, these would add to the peaks of the toolkit's rows.
    import pandas as pd

    from tests.benchmarks.accuracy import timed

    rng, task = np.random.default_rng(0), np.repeat(np.arange(T), m)
    X = pd.DataFrame(rng.standard_normal((T * m, d)), columns=[f"x{j}" for j in range(d)])
    W = rng.standard_normal(d) + rng.standard_normal((T, 3)) @ rng.standard_normal((3, d))
    y = np.einsum("ij,ij->i", X, W[task]) + rng.standard_normal(T * m)
    X["task"] = task
    model, fitting = timed(lrl.MetaRegressor(task="task").fit, X, y)
    gib, new = peak_gib(), X[: 2 * T : 2].assign(task=lambda rows: -1 - rows["task"])
    _, adapting = timed(model.adapt, new, y[: 2 * T : 2])
    error = np.sqrt(np.mean((model.coefficients().to_numpy()[:, 2:] - W) ** 2))
    return fitting, gib, adapting, error


def groups(options):
    T = 1000 if options.quick else 100_000
    with worker() as run:
        run(_grouped, 20)
        best = np.min([run(_grouped, T) for _ in range(2)], axis=0)
    adapting = f"Seconds to adapt to {T // 10:,} groups"
    table(
        ["Table", "Seconds to fit", "Peak GiB", adapting, "RMSE of the coefficients"],
        [(f"{T:,} groups × 20 rows × 20 features", *(f"{figure:#.3g}" for figure in best))],
    )


def _rated(users, rows, items, factors):
    import pandas as pd

    from tests.benchmarks.accuracy import timed

    rng, user = np.random.default_rng(0), np.repeat(np.arange(users), rows)
    item = rng.permutation(len(user)) % items
    y = rng.normal(size=users)[user] + rng.normal(size=items)[item] + rng.normal(size=len(user))
    X = pd.DataFrame({"user": user, "item": np.char.add("i", np.arange(items).astype(str))[item]})
    model, seconds = timed(lrl.MetaRegressor("user", factors=factors).fit, X, y)
    with tempfile.TemporaryDirectory() as folder:
        lrl.save(model, path := Path(folder, "model"))
        return f"{seconds:.1f}", f"{peak_gib():.2f}", f"{path.stat().st_size / 1e6:.1f}"


def levels(options):
    shrink, rows = 100 if options.quick else 1, []
    for users, each, items, factors in ((50_000, 2, 9000, None), (300_000, 10, 10**6, ["item"])):
        users, items, role = users // shrink, items // shrink, "factor" if factors else "category"
        with worker() as run:
            run(_rated, 200, each, 150, factors)
            found = run(_rated, users, each, items, factors)
        rows.append((f"{users:,} users × {each} rows, a {role} of {items:,} items", *found))
    table(["Table", "Seconds to fit", "Peak GiB", "File, MB"], rows)


def main():
    rows = stream, wide, sentiment, growth, groups, levels
    options = command_line(__doc__, {row.__name__: row for row in rows})
    for row in options.rows:
        row(options)


if __name__ == "__main__":
    main()
