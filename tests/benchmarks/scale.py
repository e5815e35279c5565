"""Time and peak memory on large problems, each in a process of its own.

python -m tests.benchmarks.scale [DATA_FOLDER] [--rows NAME ...] [--quick]

`sentiment` needs the folder that holds sentiment.npz.
"""

import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

import lrl
from tests.benchmarks.harness import command_line, table

VERBS = ["learn", "optimize"]


class Cost(NamedTuple):
    seconds: float
    peak: float  # MiB, of the whole process
    added: float  # MiB, of the data and the work
    reached: str


def peak():
    unit = 2**20 if sys.platform == "darwin" else 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit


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
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(measure, verb, make, model).result()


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
    def cells(work, spent, limit):
        verdict = f"{limit:,}" + (" **missed**" if spent.peak > limit else "") if limit else ""
        return work, f"{spent.seconds:.1f}", f"{spent.peak:,.0f}", verdict, spent.reached

    table(["Work", "Seconds", "Peak MiB", "Limit", "Reached"], (cells(*case) for case in cases))


def stream(options):
    T = 10_000 if options.quick else 1_000_000
    spent = cost("learn", partial(streamed, T), loss="hinge", lam=1e-3)
    show([(f"`learn`, {T:,} hinge tasks, generated meanwhile", spent, 500)])


def wide(options):
    T, d = (50, 10_000) if options.quick else (500, 100_000)
    run = partial(cost, make=partial(documents, T, d), loss="logistic", lam=1e-4, rank=32)
    show((f"`{verb}`, {T} sparse tasks, d = {d:,}, rank 32", run(verb), 1536) for verb in VERBS)


def sentiment(options):
    if options.data is None:
        print("\nsentiment.npz was left out: give the folder that holds it.")
        return
    make, rank = partial(reviews, options.data / "sentiment.npz"), 4 if options.quick else 32
    run = partial(cost, make=make, loss="logistic", lam=1e-5, rank=rank)
    work = f"sentiment.npz (Blitzer, Dredze and Pereira, 2007), rank {rank}"
    show((f"`{verb}`, {work}", run(verb), None) for verb in VERBS)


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
            *(f"{ratio:.1f}×" + (" **over 12×**" if ratio > 12 else "") for ratio in ratios),
            f"{small.reached}; {large.reached}",
        )

    header = ["Work", "Seconds", "MiB, data included", "Time", "Memory", "Reached"]
    table(header, (cells(verb, *case) for verb in VERBS for case in cases))


def main():
    options = command_line(
        __doc__, {row.__name__: row for row in (stream, wide, sentiment, growth)}
    )
    for row in options.rows:
        row(options)


if __name__ == "__main__":
    main()
