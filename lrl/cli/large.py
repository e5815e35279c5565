"""Fitting a table that is too large for memory: as a stream with checkpoints, or on a cluster."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import lrl
from lrl.cli.inputs import Model
from lrl.cli.terminal import Meter, count, say
from lrl.core.errors import InputError
from lrl.files.grouping import Grouped

# Nothing else in such a checkpoint can show that the table is the same, so it is not trusted.
_OLD_POLARS = " A checkpoint of format 1 also needs the version of Polars that wrote it."


def stream(model: Model, groups: Grouped, checkpoint: Path, seconds: float, meter: Meter) -> Model:
    """Fit on the first part and learn online from the others, going on from a checkpoint."""
    # Checkpoints of format 1 know nothing of these arguments, so they count only where given.
    later = {"factors": None, "varying": None, "time": None, "trees": False, "exposure": None}
    later |= {"weights": None, "season": None, "trials": None, "keep_outliers": False}
    unsaid = [
        "n_jobs",
        "keep_totals",
        *(name for name, no in later.items() if getattr(model, name, no) is no),
    ]
    settings = {name: value for name, value in model.get_params().items() if name not in unsaid}
    # They also name the default loss, and the type of every feature.
    kinds = {field.name: field.kind for field in groups.data.features if field.kind != "empty"}
    settings["types"] = kinds | settings["types"]
    settings["loss"] = model.loss or model._loss
    method = f"{type(model).__name__} {settings}"
    model, start = _resumed(checkpoint, groups, method) or (model, 0)
    sizes = [part.n_rows for part in groups.parts]
    if start:
        say(f"Resuming from {checkpoint}, after {count(sum(sizes[:start]), 'row')}.")
    saved = -float("inf")
    for done, part in enumerate(groups.parts[start:], start + 1):
        with groups.data.loaded(part.typed()) as (X, y, weights):
            assert y is not None
            if done == 1:
                model.fit(X, y, weights, progress=meter)
            elif (y.is_not_null() & (True if weights is None else weights > 0)).any():
                model.partial_fit(X, y, sample_weight=weights)
        meter.update(
            "learning", part.start + part.n_rows, sum(sizes), count(model.n_tasks_, "task")
        )
        if done < len(sizes) and time.monotonic() >= saved + seconds:
            lrl.save(model, checkpoint, {"run": f"{groups.fingerprint} {method}", "parts": done})
            saved = time.monotonic()
    return model


def _resumed(checkpoint: Path, groups: Grouped, method: str) -> tuple[Model, int] | None:
    if not checkpoint.exists():
        return None
    model = lrl.load(checkpoint)
    notes = getattr(model, "notes_", None) or {}
    table, _, stored = str(notes.get("run")).partition(" ")
    if stored != method or (table != groups.fingerprint and table != groups.format1_fingerprint()):
        raise InputError(
            f"{checkpoint} is not a checkpoint of this table with these options. "
            "Delete it to start afresh, or name another file with --checkpoint."
            + (_OLD_POLARS if stored == method else "")
        )
    return model, notes["parts"]


@contextmanager
def connected(address: str | None) -> Iterator[Any]:
    """A client of the Dask scheduler at `address`, or None without one."""
    if address is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError:
        raise InputError("--scheduler needs Dask. Install lrl with its `dask` extra.") from None
    try:
        client = Client(address, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address} ({error}). "
            "Give the address that `dask scheduler` printed, such as tcp://HOST:8786."
        ) from None
    with client:
        yield client
