"""The estimates of effects and variances, against lme4's and against planted ones.

python -m tests.benchmarks.estimates DATA_FOLDER [--rows NAME ...] [--quick] [--check]

Only `classic` needs the data. `--check` fails on a missed bound.
"""

import runpy

import numpy as np

from tests.benchmarks.harness import require, run_checked, table
from tests.models.effects import KINDS, recovered

TABLES = ("sleepstudy", "penicillin", "toenail", "ohio", "grouseticks", "cbpp", "wine")


def classic(options):
    require(options.data, "Give the folder of public data sets.")
    rules, rows, kept = runpy.run_path(str(options.data / "classic.py")), [], True
    for name in TABLES:
        off, errors, spread = rules["compare"](name, rules["MODELS"][name]())
        ranges = (f"{own.min():.2f} to {own.max():.2f}" for own in (errors, spread))
        rows.append((name, f"{off.abs().max():.2f}", *ranges))
        kept &= rules["agrees"](off, errors, spread)
    table(["Table", "Furthest effect, in standard errors", "Standard errors", "Deviations"], rows)
    return kept


def planted(options):
    tables, rows, kept = 5 if options.quick else 100, [], True
    for kind in KINDS:
        found = [
            np.mean([recovered(kind, groups, each, seed) for seed in range(tables)], axis=0)
            for groups, each in ((800, 2), (400, 4), (200, 12))
        ]
        rows.append((kind, *(f"{ratio:.2f}, {covered:.0%}" for ratio, covered in found)))
        kept &= all(abs(ratio - 1) < 0.1 and covered >= 0.83 for ratio, covered in found)
    table(["Over the truth, and coverage", "800 groups of 2", "400 of 4", "200 of 12"], rows)
    return kept


def main():
    run_checked(__doc__, (classic, planted), ())


if __name__ == "__main__":
    main()
