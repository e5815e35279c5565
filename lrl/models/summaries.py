"""A fitted model as tables, in the user's own column names and units."""

from typing import Any

import numpy as np

from lrl.core.arrays import Array
from lrl.core.representation import Representation
from lrl.models.fitted import Fitted
from lrl.models.reading import Labels
from lrl.tables.frames import make_frame


def leading(B: Representation, k: int) -> Array:
    """Return B's top k eigenvectors times the roots of their eigenvalues, always as k columns."""
    F = B.truncate(k).F
    top = B.spectrum()[0][:1].max(initial=B.c)
    return np.pad(F * np.sqrt(top) / np.linalg.norm(F[:, 0]), [(0, 0), (0, k - F.shape[1])])


def coefficients(fitted: Fitted) -> Any:
    blocks = fitted.known.current()
    coef = np.concatenate([block.coef for block in blocks], axis=1).transpose(1, 0, 2)
    keys = [key for block in blocks for key in block.keys for _ in range(coef.shape[1])]
    return _table(fitted, fitted.reader.id_columns(keys), coef.reshape(len(keys), -1))


def mean_coefficients(fitted: Fitted) -> Any:
    return _table(fitted, {}, np.atleast_2d(fitted.prior.mean))


def directions(fitted: Fitted, k: int) -> Any:
    reader, B = fitted.reader, fitted.prior.representation
    M = leading(B, min(k, B.d))
    noise = 1.0 if isinstance(reader.target, Labels) else fitted.noise
    columns = {"(direction)": np.arange(1, M.shape[1] + 1), "(share)": (M * M).sum(axis=0)}
    deviations = M.T * np.sqrt(noise / fitted.prior.strength)
    return make_frame(columns | reader.in_user_units(deviations, shift=False), reader.backend)


def _table(fitted: Fitted, names: dict[str, Any], coef: Array) -> Any:
    reader = fitted.reader
    if isinstance(reader.target, Labels) and len(classes := reader.target.classes) > 2:
        names["(class)"] = np.resize(classes, len(coef))
    return make_frame(names | reader.in_user_units(coef), reader.backend)
