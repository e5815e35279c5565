"""lrl beside its peers, on planted tasks with m = 20, d = 50 and λ = 10⁻³ unless a row says so.

python -m tests.benchmarks.speed [--rows NAME ...] [--quick]

The clock is fair to the peer. Each side gets the loosest tolerance at which it reaches the same
objective, and finding that tolerance is the warm-up. A time is the best of several turns. Outside
the peer's clock are its data structures, CVXPY's compilation, the Lipschitz constant of proximal
gradient, and every check of when to stop. lrl starts from a list of Task objects, or from
StackedTasks where a row says so. Either is built, and so checked, outside the clock.
"""

import bisect
import itertools
import warnings
from functools import partial

import numpy as np

import lrl
from lrl.datasets import Planted
from tests.benchmarks import peers
from tests.benchmarks.harness import command_line, race, require, table

LAM = 1e-3
# How near the optimum each side must come: in solving tasks, and in optimising.
SOLVED, OPTIMAL = 1e-4, 1e-3
TOLERANCES = [10 ** (-k / 2) for k in range(17)]


def line(work, against, ours, theirs, check):
    return work, against, f"{ours:.3g} s", f"{theirs:.3g} s", f"{theirs / ours:,.2f}×", check


def loosest(objective, goal):
    """Return the loosest tolerance at which `objective(tol)` is at most `goal`, and its value."""
    for tol in TOLERANCES:
        if (value := objective(tol)) <= goal:
            return tol, value
    raise SystemExit(f"The objective stays at {value}, above {goal}.")


def hinge_tasks(count, rows=20, d=50):
    # LinearSVC refuses a task of one class.
    tasks = Planted(d).tasks(2 * count, rows, classify=True)
    return list(itertools.islice((task for task in tasks if np.ptp(task.y)), count))


def stacked(tasks):
    return lrl.StackedTasks(*peers.stacked(tasks))


def form(tasks):
    return "stacked" if isinstance(tasks, lrl.StackedTasks) else "from a list"


def alone(tasks, tol):
    return lrl.solve_many(tasks, lrl.Representation.identity(50), loss="hinge", lam=LAM, tol=tol)


def matched(tasks, coefficients):
    """Return the tolerance at which `coefficients(tol)` solves `tasks`, and the objective."""
    X, y = peers.stacked(tasks)
    goal = (1 + SOLVED) * alone(tasks, 1e-9).dual.mean()
    return loosest(lambda tol: peers.svm_objective(X, y, np.array(coefficients(tol)), LAM), goal)


def solving(tasks, against, run, coefficients):
    tol, ours = matched(tasks, lambda tol: alone(tasks, tol).coef)
    their_tol, theirs = matched(tasks, lambda tol: coefficients(run(tol)))
    times = race(partial(alone, tasks, tol), partial(run, their_tol), repeats=7)
    check = f"{ours:.6f} at tol {tol:.0e}, {theirs:.6f} at {their_tol:.0e}"
    work = f"solving {len(tasks):,} hinge tasks, {form(tasks)}"
    return line(work, against, *times, check)


def svc(quick):
    tasks = hinge_tasks(100 if quick else 2000)
    run = partial(peers.linear_svc, *peers.stacked(tasks), LAM)
    yield solving(tasks, "`LinearSVC` in a loop", run, np.array)


def liblinear(quick):
    tasks = hinge_tasks(100 if quick else 2000)
    peer = peers.Liblinear(*peers.stacked(tasks), LAM)
    for given in (tasks, stacked(tasks)):
        yield solving(given, "liblinear's C `train`", peer.train, peer.coefficients)


def learn(quick):
    tasks = hinge_tasks(1000 if quick else 20_000)
    X, y = peers.stacked(tasks)
    tol, theirs = matched(tasks[:500], partial(peers.linear_svc, X[:500], y[:500], LAM))
    run = partial(lrl.learn, tasks, loss="hinge", lam=LAM)
    ours = lrl.certify(tasks[:500], run().representation, loss="hinge", lam=LAM).upper
    require(ours < theirs, "`learn` did no better than solving each task alone.")
    times = race(run, partial(peers.linear_svc, X, y, LAM, tol), repeats=2)
    work, check = f"`learn`, {len(tasks):,} hinge tasks", f"{ours:.4f} learned, {theirs:.4f} alone"
    yield line(work, "only solving them with `LinearSVC`", *times, check)


def conic(quick):
    T, m, d = (20, 10, 8) if quick else (100, 15, 20)
    tasks = hinge_tasks(T, m, d)
    run = partial(lrl.optimize, tasks, loss="hinge", lam=LAM)
    best, ours = run(tol=OPTIMAL / 20).certificate, run(tol=OPTIMAL).certificate
    require(ours.gap <= OPTIMAL, f"`optimize` stopped at a gap of {ours.gap}.")
    solve = partial(peers.conic, *peers.stacked(tasks), LAM)
    goal = (1 + OPTIMAL) * best.upper
    (seconds,) = race(partial(run, tol=OPTIMAL), repeats=9)
    # Either peer may take many minutes, so each is stopped once it is far behind.
    limit = 1200 * seconds

    def scs(tol):
        return solve("SCS", eps_abs=tol, eps_rel=tol, time_limit_secs=limit)

    rough = dict.fromkeys(["tol_gap_abs", "tol_gap_rel", "tol_feas"], OPTIMAL / 10)
    runs = {
        "SCS": scs(1e-7),
        "Clarabel": solve("CLARABEL", time_limit=limit, max_threads=1, **rough),
    }
    if runs["SCS"][0] <= goal:
        runs["SCS"] = scs(loosest(lambda tol: scs(tol)[0], goal)[0])
    require(min(value for value, _ in runs.values()) >= best.lower, "A peer beat the lower bound.")
    name = min(runs, key=lambda name: (runs[name][0] > goal, runs[name][1]))
    against = name if runs[name][0] <= goal else "SCS and Clarabel, both stopped short"
    check = ", ".join(
        [f"{ours.upper:.6f}", *(f"{n} {v:.6f} in {s:.0f} s" for n, (v, s) in runs.items())]
    )
    work = f"`optimize`, hinge, T = {T}, m = {m}, d = {d}"
    yield line(work, against, seconds, runs[name][1], check)


def proximal(quick):
    tasks = list(Planted().tasks(200 if quick else 2000))
    for given, lam in ((tasks, 1e-3), (stacked(tasks), 1e-3), (tasks, 1e-4)):
        yield from proximal_at(given, lam)


def proximal_at(tasks, lam):
    X, y = peers.stacked(tasks)
    run = partial(lrl.optimize, tasks, loss="squared", lam=lam)
    iterates = partial(peers.proximal_gradient, X, y, lam, peers.lipschitz(X))
    goal = (1 + OPTIMAL) * run(tol=OPTIMAL / 100).certificate.lower

    def reached(**options):
        return peers.ridge_objective(X, y, run(**options).representation.matrix(), lam)

    values = (peers.squared_objective(X, y, W, lam) for W in itertools.islice(iterates(), 5000))
    steps, theirs = next(((n, v) for n, v in enumerate(values, 1) if v <= goal), (0, None))
    require(steps, "Proximal gradient never came near the optimum.")
    passes = run(tol=OPTIMAL).history[-1][0]
    with warnings.catch_warnings(action="ignore", category=lrl.ConvergenceWarning):
        least = bisect.bisect(range(passes), False, 1, key=lambda n: reached(max_passes=n) <= goal)
        ways = {
            f"certified, {passes} passes": {"tol": OPTIMAL},
            f"stopped as the peer is, {least} passes": {"max_passes": least},
        }
        runners = [partial(run, **options) for options in ways.values()]
        *times, peer = race(*runners, lambda: peers.nth(iterates(), steps), repeats=5)
        for (way, options), seconds in zip(ways.items(), times, strict=True):
            ours = reached(**options)
            require(abs(ours / theirs - 1) <= 1.01 * OPTIMAL, f"{ours} is not {theirs}.")
            work = f"`optimize`, squared, T = {len(tasks):,}, λ = {lam:g}, {form(tasks)}, {way}"
            against = f"accelerated proximal gradient, {steps} steps"
            yield line(work, against, seconds, peer, f"{ours:.6f}, {theirs:.6f}")


def threads(quick):
    many = hinge_tasks(2000 if quick else 20_000)
    streams = many, stacked(many), 5 * many
    for verb, tasks in ((lrl.optimize, many[: len(many) // 4]), *((lrl.learn, s) for s in streams)):
        two, one = (partial(verb, tasks, loss="hinge", lam=LAM, n_jobs=n) for n in (2, 1))
        same = np.array_equal(two().representation.F, one().representation.F)
        require(same, "The result depends on the number of threads.")
        work = f"`{verb.__name__}`, {len(tasks):,} hinge tasks, {form(tasks)}, two threads"
        yield line(work, "one thread", *race(two, one, repeats=3), "identical")


def main():
    rows = {row.__name__: row for row in (svc, liblinear, learn, conic, proximal, threads)}
    options = command_line(__doc__, rows)
    header = "Work", "Against", "lrl", "Peer", "Times as fast", "Objectives"
    table(header, (cells for row in options.rows for cells in row(options.quick)))


if __name__ == "__main__":
    main()
