"""Reads format 1, by renaming its fields to those of format 2.

This file is frozen. It imports nothing of the model, so no change there can alter what it means.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np


def upgraded(
    old: Mapping[str, Any], stored: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the header and the arrays of the same estimator in format 2.

    In format 1 every feature varies by group, there is no factor, and each class
    stands against the rest.
    """
    task, target_name, whole_ids, backend, unit = old["reader"]
    rank, seed, base_weight, weight, costs = old["stream"]
    noise, rows, skipped = old["counts"]
    header = dict(old) | {
        "reader": {
            "task": task,
            "target_name": target_name,
            "whole_ids": [name for name, whole in zip(task, whole_ids, strict=True) if whole],
            "backend": backend,
            "weighting": {"unit": unit, "mean": unit, "are_counts": not task},
            "factors": [],
            "varying": None,
            "faint": [],
            "for_trees": False,
            "time": None,
            "choice_set": [],
            "exposure": None,
        },
        "history": [
            {"passes": passes, "upper": upper, "lower": lower, "probabilistic": probabilistic}
            for passes, upper, lower, probabilistic in old["history"]
        ],
        "stream": {
            "rank": rank,
            "seed": seed,
            "refined": old["choice"]["refinement"] != "none",
            "base_weight": base_weight,
            "weight": weight,
            "costs": costs,
        },
        "stages": [],
        "noise": noise,
        "group_noise": None,
        "freedom": 1e300,
        "unknown_calibration": old["choice"]["calibration"],
        "rivals": None,
        "is_linked": False,
        "spread": {"known": 0.0, "unknown": 0.0, "dispersion": 1.0, "excess": 0.0, "offset": 0.0},
        "drift": None,
        "forecasting": None,
        "rows": rows,
        "skipped": skipped,
        "shared_noise": 1.0,
        "smoothing": 1.0,
        "dense": not _is_sparse(old["encoder"]),
    }
    if "target" in old:
        header["target"] = dict(zip(("center", "scale"), old["target"], strict=True))
    shape = np.atleast_2d(stored["prior.representation.mean"]).shape
    arrays = dict(stored) | {
        "varying": np.arange(shape[1]),
        "shared.coef": np.zeros(shape),
        "shared.precision": np.ones(shape),
        "shared.blocks": np.append(np.ones(shape[1] - 1, np.int64), 0),
        "shared.variances": np.ones(3),
        "levels.keys": np.frombuffer(b"[]", np.uint8),
        "levels.factors": np.zeros(0, np.int64),
    }
    if "early" in old:
        n = len(stored["early.weights"])
        arrays |= {"early.copies": np.ones(n, np.int64), "early.codes": np.zeros((n, 0), np.int64)}
        arrays["early.cells"] = np.zeros((n, 0), np.float32)
        arrays["early.times"] = np.zeros(n)
        arrays["early.offsets"] = np.zeros_like(stored["early.Y"])
    for k, heads in enumerate(old["blocks"]):
        arrays |= _block(f"block{k}", heads, stored)
    return header, arrays


def _block(name: str, heads: int, stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return what format 2 adds to a block: its groups' totals, and a column of residuals.

    Neither was stored. A group had at least the rows of its evidence, and residuals of 0 are
    harmless, since all groups share one noise.
    """
    totals = np.zeros((stored[f"{name}.coef"].shape[1], 3))
    if heads:
        totals[:, :2] = np.diff(stored[f"{name}.evidence0.starts"])[:, None]
    is_dense = f"{name}.evidence0" in stored
    parts = [f"{name}.evidence{head}" for head in range(heads * is_dense)]
    return {f"{name}.totals": totals} | {p: np.pad(stored[p], [(0, 0), (0, 1)]) for p in parts}


def _is_sparse(encoder: Mapping[str, Any]) -> bool:
    return (
        encoder["fill"] is not None or sum(len(levels) for _, _, levels in encoder["columns"]) > 128
    )
