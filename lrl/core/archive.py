"""lrl's one file format: a zip of `header.json` and `.npy` arrays, with no pickle in it."""

import json
import math
import os
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar, cast

import attrs
import numpy as np

from lrl.core.errors import ComponentError, InputError
from lrl.core.files import atomic

# The newest format of each kind of file, which is the one that is written.
FORMATS = {"model": 3, "checkpoint": 1, "representation": 1}
LARGEST = 16 * 2**30
LARGEST_HEADER = 256 * 2**20
_HEADER = "header.json"

Value = TypeVar("Value")
Arrays = Mapping[str, Any]


def write(path: str | os.PathLike[str], kind: str, header: dict[str, Any], arrays: Arrays) -> None:
    """Write a file of this `kind`, atomically."""
    text = json.dumps({"format": FORMATS[kind], "kind": kind, **header}, default=_plain).encode()
    _check_size(path, len(text), sum(np.asarray(array).nbytes for array in arrays.values()))
    with atomic(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_HEADER), text)
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def _plain(value: Any) -> Any:
    if not isinstance(value, np.generic | np.ndarray):
        raise InputError(f"{value!r} cannot be stored. Use text, numbers, lists and dicts.")
    return value.tolist()


@contextmanager
def read(path: str | os.PathLike[str], *kinds: str) -> Iterator[tuple[dict[str, Any], Arrays]]:
    """Yield the header and arrays of a file of one of these kinds.

    An error in the caller's block, such as a missing key, is reported as damage to the file.
    """
    wanted = " or ".join(kinds)
    try:
        file = open(path, "rb")  # noqa: PTH123, SIM115
    except OSError as error:
        raise InputError(f"Cannot open {path}: {error.strerror}. Check the path.") from None
    try:
        with file, zipfile.ZipFile(file) as archive:
            members = [info for info in archive.infolist() if info.filename != _HEADER]
            sizes = archive.getinfo(_HEADER).file_size, sum(info.file_size for info in members)
            _check_size(path, *sizes)
            header = json.loads(archive.read(_HEADER))
            if (kind := header["kind"]) not in kinds:
                raise _Refusal(f"{path} holds a {kind}. Give the path of a {wanted}.")
            if header["format"] > FORMATS[kind]:
                raise _Refusal(
                    f"{path} has format {header['format']}, and this lrl reads up to "
                    f"{FORMATS[kind]}. Upgrade lrl-toolkit."
                )
            yield header, {info.filename[:-4]: _array(archive, info) for info in members}
    except (_Refusal, ComponentError, MemoryError):
        raise
    # Given wrong bytes, zipfile, json and NumPy raise errors of over a dozen unrelated classes.
    except Exception as error:
        raise InputError(
            f"{path} is damaged, or is not an lrl {wanted} ({type(error).__name__}: {error}). "
            "Restore it from a copy, or make it again."
        ) from error


class _Refusal(InputError):
    """The file is undamaged, but cannot be used."""


def _check_size(path: object, header: int, arrays: int) -> None:
    if header > LARGEST_HEADER or arrays > LARGEST:
        raise _Refusal(
            f"{path} unpacks to {header + arrays:,} bytes. The limits are {LARGEST >> 30} GiB of "
            f"arrays and {LARGEST_HEADER >> 20} MiB of JSON. Use fewer tasks or features."
        )


def _array(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> Any:
    with archive.open(info) as member:
        # NumPy allocates whatever the array's own header claims, so check that claim first.
        np.lib.format.read_magic(member)
        shape, _, dtype = np.lib.format.read_array_header_1_0(member)
        if math.prod(shape) * dtype.itemsize != info.file_size - member.tell():
            raise ValueError(f"{info.filename} is not as long as its shape says")
        member.seek(0)
        array = np.lib.format.read_array(member, allow_pickle=False)
    if array.dtype.kind == "f" and np.isnan(array).any():
        raise ValueError(f"{info.filename} holds NaN")
    return array


def flatten(value: Any, name: str) -> dict[str, Any]:
    """Return the arrays and numbers in nested attrs instances, under dotted names."""
    if attrs.has(type(value)):
        parts = (flatten(getattr(value, f.name), f"{name}.{f.name}") for f in _fields(value))
        return {key: array for part in parts for key, array in part.items()}
    if value is None:
        return {}
    if not isinstance(value, np.ndarray | np.generic | int | float | str):
        raise ComponentError(
            f"{name} is a {type(value).__name__}, which cannot be stored. "
            "Keep only numbers, arrays and attrs instances in a learner's state."
        )
    return {name: np.asarray(value)}


def unflatten(template: Value, name: str, arrays: Arrays) -> Value:
    """Undo `flatten`. The classes come from `template`, so a file can never name one."""
    if attrs.has(type(template)):
        parts = {
            f.alias: unflatten(getattr(template, f.name), f"{name}.{f.name}", arrays)
            for f in _fields(template)
        }
        return type(template)(**parts)
    array = arrays.get(name) if template is None else arrays[name]
    return cast(Value, array.item() if array is not None and array.ndim == 0 else array)


def _fields(value: Any) -> list[Any]:
    return [field for field in attrs.fields(type(value)) if field.init]
