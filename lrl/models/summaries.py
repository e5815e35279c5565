"""A fitted model as tables, in the user's own column names and units."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lrl.core.arrays import Array
from lrl.core.representation import Representation
from lrl.models.fitted import Fitted
from lrl.models.reading import Labels, Reader
from lrl.tables.frames import make_frame
from lrl.tables.ids import split_key

Columns = list[tuple[str, Any]]


def leading(B: Representation, k: int) -> Array:
    """Return B's top k eigenvectors times the roots of their eigenvalues, always as k columns."""
    F = B.truncate(k).F
    top = B.spectrum()[0][:1].max(initial=B.c)
    return np.pad(F * np.sqrt(top) / np.linalg.norm(F[:, 0]), [(0, 0), (0, k - F.shape[1])])


def coefficients(fitted: Fitted) -> Any:
    blocks = fitted.known.current()
    coef = np.concatenate([block.coef for block in blocks], axis=1).transpose(1, 0, 2)
    keys = [key for block in blocks for key in block.keys]
    # Keys are text, in which 10 comes before 2, so sort by the ids themselves.
    ids = list(zip(*(column for _, column in _ids(fitted.reader, keys)), keys, strict=True))
    order = sorted(range(len(keys)), key=ids.__getitem__)
    keys = [keys[k] for k in order for _ in range(coef.shape[1])]
    return _table(fitted.reader, _ids(fitted.reader, keys), coef[order].reshape(len(keys), -1))


def mean_coefficients(fitted: Fitted) -> Any:
    return _table(fitted.reader, [], np.atleast_2d(fitted.prior.mean))


def directions(fitted: Fitted, k: int) -> Any:
    reader, B = fitted.reader, fitted.prior.representation
    M = leading(B, min(k, B.d))
    noise = 1.0 if isinstance(reader.target, Labels) else fitted.noise
    columns = [("(direction)", np.arange(1, M.shape[1] + 1)), ("(share)", (M * M).sum(axis=0))]
    return _frame(reader, columns, M.T * np.sqrt(noise / fitted.prior.strength), 0.0)


def _table(reader: Reader, columns: Columns, coef: Array) -> Any:
    if isinstance(reader.target, Labels) and len(classes := reader.target.classes) > 2:
        columns = [*columns, ("(class)", np.resize(classes, len(coef)))]
    return _frame(reader, columns, coef, reader.target.center)


def _frame(reader: Reader, columns: Columns, coef: Array, shift: float) -> Any:
    """Return `columns`, then `coef` in the user's units, with `shift` added to the intercept."""
    encoder, scale = reader.encoder, reader.target.scale
    slopes = coef[:, :-1] / encoder.scale * scale
    intercept = coef[:, -1] * scale - slopes @ encoder.center + shift
    named: dict[str, Any] = {}
    features = zip(encoder.names, slopes.T, strict=True)
    for name, values in (*columns, ("(intercept)", intercept), *features):
        # A column "colour=red" may stand beside a column "colour" that has the level "red".
        while name in named:
            name += "_"
        named[name] = values
    return make_frame(named, reader.backend)


def _ids(reader: Reader, keys: Sequence[str]) -> Columns:
    """Return the columns that name these tasks."""
    parts = zip(*(split_key(key, len(reader.task)) for key in keys), strict=True)
    columns: Columns = []
    for name, whole, texts in zip(reader.task, reader.whole_ids, parts, strict=True):
        ids = map(int, texts) if whole and all(map(_is_integer, texts)) else texts
        columns.append((str(name) if reader.encoder.named else f"x{name}", list(ids)))
    return columns


def _is_integer(text: str) -> bool:
    return text.removeprefix("-").isdecimal() and len(text) < 19 and str(int(text)) == text
