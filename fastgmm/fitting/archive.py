"""The `.npz` container of models and checkpoints: a JSON header, and records as plain arrays.

A record is a dataclass. Each field is stored under its dotted path, so the names of fields are
part of the file format that docs/saving.md describes.
"""

from __future__ import annotations

import dataclasses
import json
import os
import typing
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from fastgmm.data.atomic import PathLike, replacing
from fastgmm.fitting.rules import Rule
from fastgmm.fitting.variational import Variational
from fastgmm.model.covariance import BY_NAME, Array, Covariance

VERSION = 1
Record = TypeVar("Record")


def write(
    path: PathLike, what: str, header: Mapping[str, Any], arrays: Mapping[str, Array]
) -> None:
    text = json.dumps(
        {"format": f"fastgmm {what}", "version": VERSION, "arrays": sorted(arrays), **header}
    )
    with replacing(path) as file:
        np.savez(file, allow_pickle=False, header=np.array(text), **arrays)


@contextmanager
def reading(path: PathLike, what: str) -> Iterator[tuple[dict[str, Any], dict[str, Array]]]:
    """The header and the arrays. An error in making sense of them is put down to the file."""
    with open(os.path.expanduser(path), "rb") as file, _blaming(path, what):
        if file.read(2) != b"PK":
            raise ValueError("it is not an .npz file")
        file.seek(0)
        with np.load(file, allow_pickle=False) as archive:
            if archive.zip.testzip() is not None:
                raise ValueError("a checksum is wrong")
            arrays = dict(archive)
        header = json.loads(arrays.pop("header").item())
        if header["format"] != f"fastgmm {what}":
            raise ValueError(f"it is a {header['format']}")
        newer = header["version"] > VERSION
    if newer:
        raise ValueError(
            f"{path} has format version {header['version']}, from a newer fastgmm than this one, "
            f"which reads version {VERSION}. Upgrade fastgmm."
        )
    with _blaming(path, what):
        if sorted(arrays) != header["arrays"]:
            raise ValueError("some of its arrays are missing")
        yield header, arrays


@contextmanager
def _blaming(path: PathLike, what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # a damaged zip file can raise nearly anything
        raise ValueError(f"{path} is damaged, or is not a fastgmm {what}: {error!r}") from error


def flatten(record: Any, prefix: str) -> dict[str, Array]:
    if record is None:
        return {}
    if not dataclasses.is_dataclass(record):
        named = isinstance(record, Covariance | np.dtype)
        return {prefix: np.asarray(record.name if named else record)}
    fields = [(getattr(record, f.name), f"{prefix}.{f.name}") for f in dataclasses.fields(record)]
    return {name: array for field in fields for name, array in flatten(*field).items()}


def restore(kind: type[Record], arrays: Mapping[str, Array], prefix: str) -> Record | None:
    """The record that `flatten` stored under `prefix`, if there is one."""
    if not any(name.startswith(f"{prefix}.") for name in arrays):
        return None
    actual: Any = Variational if kind is Rule and f"{prefix}.process" in arrays else kind
    values = {}
    for field, hint in typing.get_type_hints(actual).items():
        optional = type(None) in typing.get_args(hint)
        hint, name = typing.get_args(hint)[0] if optional else hint, f"{prefix}.{field}"
        values[field] = _restore_value(hint, arrays, name)
        if values[field] is None and not optional:
            raise KeyError(name)
    return actual(**values)


def _restore_value(hint: Any, arrays: Mapping[str, Array], name: str) -> Any:
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        return restore(hint, arrays, name)
    if name not in arrays or hint is Array:
        return arrays.get(name)
    value = arrays[name].tolist()
    return BY_NAME[value] if hint is Covariance else hint(value)


def random_state_to_json(random: np.random.RandomState) -> dict[str, Any]:
    return json.loads(json.dumps(random.get_state(legacy=False), default=np.ndarray.tolist))


def random_state_from_json(state: dict[str, Any]) -> np.random.RandomState:
    generators = {
        name: getattr(np.random, name)
        for name in ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
    }
    random = np.random.RandomState(generators[state["bit_generator"]]())
    random.set_state(state)
    return random
