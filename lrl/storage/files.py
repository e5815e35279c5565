"""`save` and `load`: an estimator's arguments and its `Fitted`, or a bare `Representation`."""

import os
from collections.abc import Iterable
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from lrl.core import archive
from lrl.core.errors import InputError
from lrl.core.representation import Representation
from lrl.embedding.estimator import FewShotEmbedding
from lrl.models.choice import MetaChoice
from lrl.models.classifier import MetaClassifier
from lrl.models.regressor import MetaRegressor
from lrl.registry.hooks import KINDS
from lrl.registry.lookup import recipe
from lrl.storage.format3 import built, pack
from lrl.storage.formats import unpack_any
from lrl.storage.values import Header

Model = MetaRegressor | MetaClassifier | FewShotEmbedding
_CLASSES = {
    kind.__name__: kind for kind in (MetaRegressor, MetaClassifier, MetaChoice, FewShotEmbedding)
}


def save(
    model: Model | Representation, path: str | os.PathLike[str], notes: Header | None = None
) -> None:
    """Write a fitted estimator or a representation to one file, atomically and without pickle.

    Args:
        model: One of lrl's estimators, or a `Representation`.
        path: Where to write. A file that is there stays whole until the new one is.
        notes: JSON values of your own, which `load` gives back as `model.notes_`. By default
            the model's. A representation takes none.
    """
    if isinstance(model, Representation):
        if notes is not None:
            raise InputError("A Representation has no place for notes. Leave them out.")
        arrays = archive.flatten(model, "B")
        archive.write(path, "representation", {"mean": model.mean is not None}, arrays)
        return
    if type(model) not in _CLASSES.values():
        raise InputError(
            f"Cannot save a {type(model).__name__}. Pass one of {', '.join(_CLASSES)}, "
            "or a Representation, such as a result's .representation."
        )
    check_is_fitted(model)
    if isinstance(model, FewShotEmbedding):
        header, arrays = model._stored()
    else:
        header, arrays = pack(model._fitted)
    notes = getattr(model, "notes_", {}) if notes is None else notes
    header |= {"class": type(model).__name__, "arguments": _arguments(model), "notes": notes}
    archive.write(path, "model", header, arrays)


def load(path: str | os.PathLike[str]) -> Any:
    """Return the estimator or representation that `save` wrote. Nothing in it is run as code."""
    with archive.read(path, "model", "representation") as (header, arrays):
        if header["kind"] == "representation":
            mean = arrays["B.mean"] if header["mean"] else None
            return Representation(arrays["B.c"].item(), arrays["B.F"], mean)
        arguments = header["arguments"]
        for kind in KINDS.keys() & arguments.keys():
            if isinstance(arguments[kind], dict):
                arguments[kind] = built(kind, arguments[kind])
        if arguments.get("types"):
            arguments["types"] = dict(arguments["types"])
        model = _CLASSES[header["class"]](**arguments)
        if isinstance(model, FewShotEmbedding):
            model._restore(header, arrays)
        else:
            model._set_fitted(unpack_any(header, arrays))
        model.notes_ = header["notes"]
    return model


def _arguments(model: Model) -> Header:
    arguments: Header = model.get_params(deep=False)
    for kind in KINDS.keys() & arguments.keys():
        if not isinstance(arguments[kind], str | None):
            arguments[kind] = recipe(kind, arguments[kind])
    if arguments.get("types"):
        # As pairs, since JSON would turn a column's position into text.
        arguments["types"] = list(arguments["types"].items())
    for name in {"task", "factors", "varying", "choice_set", "season"} & arguments.keys():
        arguments[name] = _listed(arguments[name])
    if isinstance(arguments["random_state"], np.random.RandomState):
        arguments["random_state"] = None
    return arguments


def _listed(columns: Any) -> Any:
    """Return names of columns with each collection among them as a list, which JSON can hold."""
    is_one = isinstance(columns, str) or not isinstance(columns, Iterable)
    return columns if is_one else [_listed(part) for part in columns]
