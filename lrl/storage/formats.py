"""The `Fitted` in a model file of any format. Reading it needs no scikit-learn."""

import os

from lrl.core import archive
from lrl.core.archive import Arrays
from lrl.core.errors import InputError
from lrl.fitted.model import Fitted
from lrl.storage import format1, format2, format3
from lrl.storage.values import Header


def unpack_any(header: Header, arrays: Arrays) -> Fitted:
    if header["format"] == 1:
        return format2.unpack(*format1.upgraded(header, arrays))
    unpack = format2.unpack if header["format"] == 2 else format3.unpack
    return unpack(header, arrays)


def load_fitted(path: str | os.PathLike[str]) -> tuple[Fitted, Header]:
    """Return a regressor's or a classifier's fit, and its notes."""
    with archive.read(path, "model") as (header, arrays):
        if header["class"] != "FewShotEmbedding":
            return unpack_any(header, arrays), header["notes"] or {}
    raise InputError(f"{path} is an embedding, which has no tasks. Give a fitted model.")
