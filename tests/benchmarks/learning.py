"""How well the online learners learn, in one pass and with no tuning.

python -m tests.benchmarks.learning [DATA_FOLDER] [--rows NAME ...] [--quick]

`rates` draws docs/images/rates.png, and `computers` needs the folder that holds computers.csv.
"""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from matplotlib.figure import Figure

import lrl
from lrl.datasets import Planted
from tests.benchmarks.harness import command_line, require, table

LEARNERS = ["ofw-paper", "mmw-paper", "ofw", "ogd", "mmw"]
LOSSES = ["hinge", "logistic", "squared"]
PICTURE = Path(__file__).parents[2] / "docs" / "images" / "rates.png"
# The paper's steps barely move on the planted benchmark. On the easier problem they have time to.
PROBLEMS = {
    "d = 50, rank 3, logistic, λ = 0.001": (Planted(), {"loss": "logistic", "lam": 1e-3}),
    "d = 4, rank 1, hinge, λ = 0.1": (Planted(4, 1), {"loss": "hinge", "lam": 0.1}),
}
MEASURES = ["regret / T", "held-out excess objective"]


def objective(tasks, representation, **model):
    return lrl.solve_many(tasks, representation, **model).primal.mean()


def accuracy(tasks, representation):
    """Fit each task to 10 rows, and score it on the others."""
    few = [(task.X[:10], task.y[:10]) for task in tasks]
    fits = zip(tasks, lrl.solve_many(few, representation, loss="hinge", lam=1e-3), strict=True)
    return np.mean([np.sign(task.X[10:] @ fit.coef) == task.y[10:] for task, fit in fits])


def closed(options):
    T, alone = 100 if options.quick else 1000, lrl.Representation.identity(50)
    unseen = list(Planted().tasks(T, 110, classify=True, seed=1))
    shares, scores = {}, {}
    for loss in LOSSES:
        tasks = list(Planted().tasks(T, classify=loss != "squared"))
        model = {"loss": loss, "lam": 1e-3}
        optimum, start = lrl.optimize(tasks, **model), objective(tasks, alone, **model)
        learned = {name: lrl.learn(tasks, learner=name, **model) for name in LEARNERS}
        found = {name: result.representation for name, result in learned.items()}
        for name, B in {"alone": alone, **found, "optimum": optimum.representation}.items():
            gain = start - objective(tasks, B, **model)
            shares.setdefault(name, []).append(gain / (start - optimum.certificate.lower))
            if loss == "hinge":
                scores[name] = accuracy(unseen, B)
    print(f"\nThe share closed of the distance from I/d to the certified lower bound, T = {T:,}.")
    table(
        ["Learner", *LOSSES, "Accuracy from 10 rows (hinge)"],
        ([name, *(f"{x:.3f}" for x in row), f"{scores[name]:.3f}"] for name, row in shares.items()),
    )


def curves(planted, model, horizons, seeds):
    """Return the MEASURES for each learner and horizon, as a mean over streams."""
    draw = partial(planted.tasks, classify=True)
    held_out = list(draw(horizons[-1] // 2, seed=100))
    # The optimum of a larger, separate sample stands in for that of the distribution.
    best = lrl.optimize(draw(4 * horizons[-1], seed=101), **model).representation
    floor = objective(held_out, best, **model)
    sums = np.zeros((len(MEASURES), len(LEARNERS), len(horizons)))
    for seed in range(seeds):
        for column, T in enumerate(horizons):
            tasks = list(draw(T, seed=seed))
            hindsight = lrl.optimize(tasks, tol=1e-4, **model).certificate.lower
            for row, name in enumerate(LEARNERS):
                learned = lrl.learn(tasks, learner=name, **model)
                steps, losses = np.transpose(learned.history)
                sums[:, row, column] += (
                    np.diff(steps, prepend=0) @ losses / T - hindsight,
                    objective(held_out, learned.representation, **model) - floor,
                )
    return sums / seeds


def rates(options):
    horizons = [2**k for k in range(4, 8 if options.quick else 13)]
    seeds = 1 if options.quick else 3
    figure = Figure(figsize=(10, 8), layout="constrained")
    for (title, problem), panels in zip(PROBLEMS.items(), figure.subplots(2, 2), strict=True):
        measured = curves(*problem, horizons, seeds)
        for axes, measure, lines in zip(panels, MEASURES, measured, strict=True):
            plot(axes, horizons, lines)
            axes.set(title=title, ylabel=measure, xlabel="tasks, T")
        print(f"\n{title}; mean of {seeds} streams; slopes fitted over the last five T.")
        columns = f"T = {horizons[0]}", f"T = {horizons[-1]:,}", "slope"
        table(
            ["Learner", *(f"{measure}, {column}" for measure in MEASURES for column in columns)],
            (
                [name, *(cell for line in measured[:, row] for cell in summary(horizons, line))]
                for row, name in enumerate(LEARNERS)
            ),
        )
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=7)
    path = Path(tempfile.mkdtemp(), PICTURE.name) if options.quick else PICTURE
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path, dpi=110)
    print(f"\nDrew {path if options.quick else PICTURE.name}.")


def summary(horizons, line):
    T, tail = horizons[-5:], line[-5:]
    slope = f"{np.polyfit(np.log(T), np.log(tail), 1)[0]:.2f}" if tail.min() > 0 else "reached 0"
    return f"{line[0]:.2g}", f"{line[-1]:.2g}", slope


def plot(axes, horizons, lines):
    for name, line in zip(LEARNERS, lines, strict=True):
        marker = "s" if name.endswith("paper") else "o"
        axes.loglog(horizons, line, marker=marker, markersize=4, label=name, nonpositive="mask")
    for power, style in ((4, ":"), (2, "--")):
        guide = lines[:, 0].max() * (np.array(horizons) / horizons[0]) ** (-1 / power)
        axes.loglog(horizons, guide, style, color="gray", label=f"$T^{{-1/{power}}}$")


def rmse(fit, kappa, seen, unseen, shots=8):
    """Learn from `seen`, then fit each of `unseen` to `shots` rows and score it on the others."""
    centre = np.mean([y for _, y in seen])
    model = {"loss": "squared", "lam": kappa, "by_size": True}
    representation = fit([(X, y - centre) for X, y in seen], **model)
    few = [(X[:shots], y[:shots] - centre) for X, y in unseen]
    fits = zip(unseen, lrl.solve_many(few, representation, **model), strict=True)
    errors = [X[shots:] @ solved.coef + centre - y[shots:] for (X, y), solved in fits]
    return np.sqrt(np.mean(np.square(errors)))


def computers(options):
    if options.data is None:
        print("\ncomputers.csv was left out: give the folder that holds it.")
        return
    frame = pl.read_csv(options.data / "computers.csv").with_columns(constant=1.0)
    people = [
        (part.drop("task", "rating").to_numpy(), part["rating"].to_numpy())
        for part in frame.partition_by("task")
    ]
    ways = {
        "alone": lambda tasks, **_: lrl.Representation.identity(tasks[0][0].shape[1]),
        "`learn`": lambda tasks, **model: lrl.learn(tasks, **model).representation,
        "`learn`, mean=True": lambda t, **model: lrl.learn(t, mean=True, **model).representation,
    }
    errors = {name: [] for name in ways}
    for seed in range(2 if options.quick else 5):
        rng = np.random.default_rng(seed)
        shuffled = [(X[at], y[at]) for X, y in people for at in [rng.permutation(len(y))]]
        seen, unseen = split([shuffled[t] for t in rng.permutation(len(people))])
        for name, fit in ways.items():
            kappa = min(np.logspace(-2, 2, 13), key=lambda k: rmse(fit, k, *split(seen)))
            errors[name].append(rmse(fit, kappa, seen, unseen))
    print(
        "\ncomputers.csv (Lenk, DeSarbo, Green and Young, 1996): RMSE on the 30% of people never "
        "seen, from 8 ratings each. λ is chosen among the other 70%."
    )
    table(
        ["Method", "RMSE", "Each split"],
        (
            [name, f"{np.mean(e):.3f}", " ".join(f"{x:.2f}" for x in e)]
            for name, e in errors.items()
        ),
    )
    require(np.mean(errors["`learn`"]) < np.mean(errors["alone"]), "Learning alone was better.")


def split(people):
    cut = int(0.7 * len(people))
    return people[:cut], people[cut:]


def main():
    options = command_line(__doc__, {row.__name__: row for row in (closed, rates, computers)})
    for row in options.rows:
        row(options)


if __name__ == "__main__":
    main()
