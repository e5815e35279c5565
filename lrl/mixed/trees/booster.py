"""The model's only use of LightGBM, which bins the inputs and fits each tree to given gradients."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lrl.core.arrays import Array, Indices
from lrl.core.errors import ComponentError
from lrl.mixed.trees.forest import LEAVES, SLOTS, Forest, Inputs

_LEAF_ROWS, _LEAST_CURVATURE = 10, "min_sum_hessian_in_leaf"
_PARAMETERS = {
    "objective": "none",
    "num_leaves": LEAVES,
    "min_data_in_leaf": _LEAF_ROWS,
    "min_data_per_group": 2 * _LEAF_ROWS,
    "min_data_in_bin": 1,
    _LEAST_CURVATURE: 1e-6,
    "lambda_l2": 3.0,
    "feature_pre_filter": False,
    # Threads take a fold each, so the result does not depend on their number.
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}


def lightgbm() -> Any:
    try:
        import lightgbm as library
    except (ImportError, OSError) as error:
        raise ComponentError(
            f"Fitting trees, as evaluate does too, needs LightGBM, which did not load ({error}). "
            "Install lightgbm and its OpenMP library, which is libomp on macOS and libgomp on "
            "Linux."
        ) from None
    return library


def can_split(inputs: Inputs) -> bool:
    """Whether there are rows for a few leaves, and some input differs between them."""
    known = np.nan_to_num(inputs, nan=np.inf)
    return len(inputs) >= 4 * _LEAF_ROWS and bool((known != known[0]).any())


def binned(inputs: Inputs, categories: Indices, subsets: Sequence[Indices]) -> list[Any]:
    """Return a data set for each subset of the rows. All have the same bins."""
    whole = lightgbm().Dataset(
        inputs, np.zeros(len(inputs)), categorical_feature=categories.tolist(), params=_PARAMETERS
    )
    return [whole.subset(rows.tolist(), _PARAMETERS).construct() for rows in subsets]


class Booster:
    """Trees that grow a round at a time, with one tree a round for each output.

    Attributes:
        sums: outputs × rows. What the trees so far add up to on the rows that they are grown on.
    """

    def __init__(self, data: Any, outputs: int, seed: int, **parameters: Any) -> None:
        parameters = _PARAMETERS | {"num_class": outputs, "seed": seed} | parameters
        self.model = lightgbm().Booster(parameters, data)
        self.sums, self._taken = np.zeros((outputs, data.num_data())), 0
        self._seeds = np.random.default_rng(seed)

    def set_rate(self, rate: float) -> None:
        self._set("learning_rate", rate)

    def _set(self, name: str, value: float) -> None:
        # Any change restarts the random thresholds from their seed, so each gets a new one.
        # LightGBM keeps the verbosity by thread, so it is set again in the one that will grow.
        seed = int(self._seeds.integers(2**30))
        self.model.reset_parameter({name: value, "extra_seed": seed, "verbosity": -1})

    def grow(self, gradient: Array, curvature: Array) -> None:
        """Add a round of trees, given derivatives in the shape of `sums`."""
        # LightGBM only estimates a leaf's rows, and fails on an empty one that it takes for full.
        # The curvature of such a leaf is what rounding leaves of a sum.
        if (rounding := 1e-13 * curvature.sum()) > self.model.params[_LEAST_CURVATURE]:
            self._set(_LEAST_CURVATURE, 10 * float(rounding))

        def derivatives(sums: Array, _: Any) -> tuple[Array, Array]:
            return gradient.T.reshape(sums.shape), curvature.T.reshape(sums.shape)

        def keep(sums: Array, _: Any) -> list[Any]:
            self.sums = sums.T.reshape(self.sums.shape)
            return []

        self.model.update(fobj=derivatives)
        self.model.eval_train(keep)

    def take(self) -> Forest:
        """Return the trees that have grown since the last call. There may be none."""
        first, self._taken = self._taken, self.model.current_iteration()
        return read_forest(self.model.model_to_string(start_iteration=first), len(self.sums))


def read_forest(text: str, outputs: int) -> Forest:
    """Return the trees of a model in LightGBM's text format."""
    blocks = text.partition("end of trees")[0].split("\nTree=")[1:]
    trees = [dict(line.split("=") for line in block.split("\n")[1:] if line) for block in blocks]

    def table(name: str, width: int = LEAVES - 1) -> Array:
        values = np.zeros((len(trees), width))
        for row, tree in zip(values, trees, strict=True):
            found = tree[name].split()
            row[: len(found)] = found
        return values

    kinds, exact = table("decision_type").astype(np.int32), table("threshold")
    # The lowest bit marks a category. The next is the side of a missing number, if the fourth says
    # that training met one. If not, it counts as 0, which is the column's mean.
    is_category = (kinds & 1) > 0
    missing_left = np.where(kinds & 8, (kinds & 2) > 0, exact >= 0)
    limit = np.finfo(np.float32).max
    thresholds = np.clip(exact, -limit, limit).astype(np.float32)
    thresholds = np.where(thresholds > exact, np.nextafter(thresholds, -np.inf), thresholds)
    leaves = (1 << table("num_leaves", 1).astype(np.int64)) - 1
    left, right = _leaves_below(np.array([table("left_child"), table("right_child")], np.int64))
    values = np.zeros((len(trees), SLOTS))
    values[:, 2 ** np.arange(LEAVES) % SLOTS] = table("leaf_value", LEAVES)
    # The threshold of a category's split is the number of its set of levels within the tree.
    members, subsets = np.zeros((is_category.sum(), 8), "<u4"), np.zeros(kinds.shape, np.int32)
    for k, (t, s) in enumerate(np.argwhere(is_category)):
        ends = trees[t]["cat_boundaries"].split()[int(exact[t, s]) :]
        words = trees[t]["cat_threshold"].split()[int(ends[0]) : int(ends[1])]
        members[k, : len(words)], subsets[t, s] = words, k + 1
    return Forest(
        outputs=np.arange(len(trees), dtype=np.int32) % outputs,
        inputs=table("split_feature").astype(np.int32),
        thresholds=thresholds,
        missing_left=missing_left,
        if_left=(leaves & ~right).astype(np.uint32),
        if_right=(leaves & ~left).astype(np.uint32),
        subsets=subsets,
        values=values,
        members=members.view(np.uint8),
    )


def _leaves_below(children: Indices) -> Indices:
    """Return the bits of the leaves below each child, which is a later split or, as ~j, leaf j."""
    below, trees = np.zeros_like(children), np.arange(children.shape[1])
    for split in reversed(range(children.shape[2])):
        child = children[:, :, split]
        deeper = below[:, trees, np.maximum(child, 0)].sum(axis=0) * (child > 0)
        below[:, :, split] = np.where(child < 0, 1 << np.maximum(~child, 0), deeper)
    return below
