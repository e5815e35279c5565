"""How a fitted model reads X and y: the same way at every call, here or on a worker."""

import warnings
from collections.abc import Collection, Sequence
from typing import Any, Self

import attrs
import numpy as np

from lrl.core.arrays import Array, Indices, Matrix, stack
from lrl.core.errors import InputError, LrlWarning
from lrl.models.groups import Groups
from lrl.tables import frames, ids, targets
from lrl.tables.encoder import Encoder
from lrl.tables.frames import Name, Table

MOST_CLASSES = 1000


@attrs.frozen(eq=False)
class Numbers:
    """A regression target, which tasks see as (y − center) / scale."""

    center: float
    scale: float

    @classmethod
    def fit(cls, y: Any, weights: Array) -> Self:
        values = targets.numbers(y, len(weights))
        used = ~np.isnan(values) & (weights > 0)
        if not used.any():
            return cls(0.0, 1.0)
        unit = np.abs(values[used]).max() or 1.0
        values, weights = values[used] / unit, weights[used]
        center = np.average(values, weights=weights)
        deviation = np.sqrt(np.average((values - center) ** 2, weights=weights))
        shares = weights * (values - center) ** 2
        if len(shares) >= 50 and deviation > 1e-14 and shares.max() > shares.sum() / 2:
            worst = int(shares.argmax())
            message = (
                f"One target, {values[worst] * unit:g} in row {np.flatnonzero(used)[worst]} "
                "(counting from 0), holds over half of the variance of y, and will sway the fit. "
                "Check it, or fit the logarithm, or use a robust loss such as the plugin 'huber'."
            )
            warnings.warn(message, LrlWarning, stacklevel=5)
        return cls(float(center * unit), float((deviation if deviation > 1e-14 else 1.0) * unit))

    def encode(self, y: Any, n: int) -> Array:
        """Return n×1 targets, NaN where a row has none."""
        return targets.standardised(y, n, self.center, self.scale)[:, None]


@attrs.frozen(eq=False)
class Labels:
    """A target of classes: one task for two of them, and otherwise each against the rest."""

    classes: np.ndarray
    center = 0.0
    scale = 1.0

    @classmethod
    def fit(cls, y: Any, n: int, classes: Any = None) -> Self:
        found, _ = targets.labels(y, n, classes)
        if len(found) < 2:
            raise InputError(
                f"y holds {len(found)} class{'' if len(found) == 1 else 'es'} "
                f"({frames.listing(found.tolist())}). Give rows of at least two, or pass classes= "
                "to partial_fit."
            )
        if len(found) > MOST_CLASSES:
            raise InputError(
                f"y holds {len(found):,} classes, and the limit is {MOST_CLASSES:,}. "
                "Use MetaRegressor for a number, or FewShotEmbedding for many classes."
            )
        return cls(found)

    def encode(self, y: Any, n: int) -> Array:
        """Return n×heads labels of ±1, NaN where a row has none."""
        codes = targets.labels(y, n, self.classes)[1][:, None]
        heads = [1] if len(self.classes) == 2 else np.arange(len(self.classes))
        return np.where(codes < 0, np.nan, np.where(codes == heads, 1.0, -1.0))


@attrs.frozen(eq=False)
class Rows:
    """A labelled table, encoded: its groups with their keys, and how many rows had no target."""

    keys: list[str]
    groups: Groups
    skipped: int = 0

    def without(self, keys: Collection[str]) -> "Rows":
        """Return the rows of all other groups."""
        kept = np.flatnonzero([key not in keys for key in self.keys])
        return Rows([self.keys[k] for k in kept], self.groups.take(kept))

    def followed_by(self, later: "Rows") -> "Rows":
        """Return the groups of both. Those of `later` replace any that are here."""
        earlier = self.without(set(later.keys))
        a, b = earlier.groups, later.groups
        starts = np.append(a.starts[:-1], a.starts[-1] + b.starts)
        X, Y, weights = stack([a.X, b.X]), np.vstack([a.Y, b.Y]), np.append(a.weights, b.weights)
        return Rows(earlier.keys + later.keys, Groups(X, Y, weights, starts))


@attrs.frozen(eq=False)
class Reader:
    """The task's columns, the features' encoder and the target's.

    `whole_ids` says which task columns held integers, and `backend` which library the frame came
    from, so that tables come back the way they went in. Tasks see weights divided by `unit`.
    """

    task: tuple[Name, ...]
    encoder: Encoder
    target: Numbers | Labels
    target_name: str | None
    whole_ids: tuple[bool, ...]
    backend: frames.Backend | None
    unit: float

    @classmethod
    def fit(
        cls,
        table: Table,
        y: Any,
        weights: Array,
        target: Numbers | Labels,
        task: Name | Sequence[Name] | None,
        types: Any,
    ) -> Self:
        columns = tuple(frames.locate(table, ids.task_columns(task)))
        counted = weights * ~np.isnan(target.encode(y, len(weights))[:, 0])
        encoder = Encoder.fit(table, exclude=columns, weights=counted, types=types)
        whole = tuple(frames.cells(table, name).quantity == "number" for name in columns)
        unit = float(counted[counted > 0].mean())
        if isinstance(target, Labels) or not columns:
            # Here weights count rows, unless they are too small to. Elsewhere the noise and the
            # strength are both estimated, so the weights' own unit means nothing.
            unit = min(unit, 1.0)
        name, backend = targets.target_name(y), frames.backend(table)
        return cls(columns, encoder, target, name, whole, backend, unit)

    def features(self, table: Table, owner: str) -> tuple[Matrix, list[str], Indices]:
        """Return the encoded rows, the keys of their tasks, and each row's place among those."""
        X = self.encoder.transform(table, owner)
        task: Sequence[Name] = self.task
        if not (self.encoder.named and frames.backend(table)):
            names = frames.column_names(table)
            if not set(task) <= set(names):
                task = [names[self.encoder.inputs.index(name)] for name in task]
        return X, *ids.task_ids(table, task)

    def rows(self, table: Table, y: Any, sample_weight: Any, owner: str) -> Rows:
        """Return the rows that have a target and a weight above 0, by task."""
        X, keys, codes = self.features(table, owner)
        Y = self.target.encode(y, len(codes))
        labelled = ~np.isnan(Y[:, 0])
        weights = targets.labelled_weights(sample_weight, labelled) / self.unit
        order = np.flatnonzero(weights)
        order = order[np.argsort(codes[order], kind="stable")]
        sizes = np.bincount(codes[order], minlength=len(keys))
        starts = np.append(0, np.cumsum(sizes[sizes > 0]))
        groups = Groups(X, Y, weights, starts)
        if len(order) < len(codes) or (np.diff(order) < 0).any():
            groups = groups.select(order, starts)
        kept = [keys[k] for k in np.flatnonzero(sizes).tolist()]
        return Rows(kept, groups, int(np.count_nonzero(~labelled)))

    def keeping_constants(self) -> Self:
        """Return a reader under which a feature that has not varied yet may still do so."""
        center, scale = self.encoder.center, self.encoder.scale
        scale = np.where(np.isinf(scale), np.maximum(np.abs(center), 1.0), scale)
        return attrs.evolve(self, encoder=attrs.evolve(self.encoder, scale=scale))
