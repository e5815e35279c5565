"""`lrl demo` and `lrl sample`, which need no data of the user's."""

import re
from itertools import combinations
from pathlib import Path
from typing import Annotated

import typer

import lrl
from lrl.cli.options import AsJson
from lrl.cli.terminal import emit, emit_json, metered, say, show

Seed = Annotated[int, typer.Option(metavar="N", min=0, help="Seeds every random choice.")]

_LOSS, _LAM = "hinge", 1e-4
_HELD_OUT_PAIRS, _EPISODES_A_PAIR, _SHOTS = 15, 40, (1, 2, 5)


def demo(
    tasks: Annotated[int, typer.Option(metavar="N", min=1, help="Tasks to learn from.")] = 3000,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Learn from pairs of handwritten digits, then tell new pairs apart from a few examples."""
    import numpy as np

    X, labels = lrl.datasets.digits()
    rng = np.random.default_rng(seed)
    seen = rng.permutation(len(X)) < len(X) // 2
    pairs = [(a, b) for a, b in rng.permutation(list(combinations(range(10), 2))).tolist()]
    new_pairs, old_pairs = pairs[:_HELD_OUT_PAIRS], pairs[_HELD_OUT_PAIRS:]
    say(
        f"Learning online from {tasks:,} tasks, each about one of {len(old_pairs)} pairs of digits."
    )
    with metered() as meter:
        stream = lrl.datasets.pair_tasks(X[seen], labels[seen], tasks, pairs=old_pairs, seed=seed)
        learned = lrl.learn(stream, loss=_LOSS, lam=_LAM, horizon=tasks, seed=seed, progress=meter)

    def episode(pair: tuple[int, int], shots: int) -> tuple[lrl.Task, lrl.Task]:
        """A few unseen images of each digit to learn from, and all the others to test on."""
        sides = [rng.permutation(X[~seen & (labels == digit)]) for digit in pair]
        middle = np.mean([side[:shots] for side in sides], axis=(0, 1))
        few, rest = ([side[rows] for side in sides] for rows in (slice(shots), slice(shots, None)))
        train, test = (
            lrl.Task(np.vstack(part) - middle, np.repeat([1.0, -1.0], list(map(len, part))))
            for part in (few, rest)
        )
        return train, test

    representations = {
        "shared": learned.representation,
        "alone": lrl.Representation.identity(X.shape[1]),
    }
    accuracy: dict[str, list[float]] = {name: [] for name in representations}
    for shots in _SHOTS:
        episodes = [episode(pair, shots) for pair in new_pairs * _EPISODES_A_PAIR]
        trains, tests = zip(*episodes, strict=True)
        for name, representation in representations.items():
            fits = lrl.solve_many(trains, representation, loss=_LOSS, lam=_LAM)
            right = (t.X @ fit.coef * t.y > 0 for fit, t in zip(fits, tests, strict=True))
            accuracy[name].append(float(np.mean([each.mean() for each in right])))
    if as_json:
        emit_json({"shots": _SHOTS, "accuracy": accuracy})
        return
    emit([f"Accuracy on {len(new_pairs)} pairs, and images, that were never trained on:\n"])
    rows = zip(_SHOTS, *accuracy.values(), strict=True)
    header = "examples a digit", "learned representation", "learning alone"
    show(header, ([str(n), f"{shared:.3f}", f"{alone:.3f}"] for n, shared, alone in rows))


def sample(
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Default: stdout.")
    ] = None,
    new: Annotated[
        bool, typer.Option("--new", help="Five other stores: 3 weeks with sales, and 2 to predict.")
    ] = False,
    dates: Annotated[
        bool, typer.Option("--dates", help="Add a `date`, and stores of all sizes that drift.")
    ] = False,
    weeks: Annotated[
        str | None,
        typer.Option(
            metavar="FIRST:LAST", help="With --dates, which weeks. Default: 1:52, or 53:57."
        ),
    ] = None,
    seed: Seed = 0,
) -> None:
    """Write a made-up CSV table: 12 weeks of `sales` for each `store` of 200."""
    import polars as pl

    from lrl.datasets.stores import weekly_stores
    from lrl.files.writing import as_csv

    stores, first = (5, 201) if new else (200, 1)
    if dates:
        span = _span(weeks or ("53:57" if new else "1:52"))
        frame = pl.DataFrame(weekly_stores(stores, span, first, seed))
    elif weeks:
        raise typer.BadParameter("--weeks needs --dates.")
    else:
        frame = pl.DataFrame(lrl.datasets.stores(stores, 5 if new else 12, first=first, seed=seed))
    if new and not weeks:
        frame = frame.with_columns(pl.when(pl.int_range(pl.len()) % 5 < 3).then("sales"))
    emit(as_csv(frame.columns, [frame], ","), output)


def _span(weeks: str) -> range:
    found = re.fullmatch(r"([1-9][0-9]{0,2})(?::([0-9]{1,3}))?", weeks)
    if not (found and (span := range(int(found[1]), int(found[2] or found[1]) + 1))):
        raise typer.BadParameter(
            "give weeks from 1 to 999, such as 53 or 53:56.", param_hint="--weeks"
        )
    return span
