"""`save` and `load`. docs/saving.md describes the format.

A `stored` class has `_records()`, which names its dataclass records and fitted inner estimators,
and `_restore(saved)`, which takes them back.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Set
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from sklearn.base import BaseEstimator

from fastgmm.data.atomic import PathLike
from fastgmm.fitting import archive
from fastgmm.model.covariance import Array

Class = TypeVar("Class", bound=type)
Record = TypeVar("Record")
ESTIMATORS: dict[str, Any] = {}  # the classes that a file may name


def stored(cls: Class) -> Class:
    ESTIMATORS[cls.__name__] = cls
    return cls


def encode_parameters(model: Any) -> tuple[dict[str, Any], dict[str, Array]]:
    """Those that JSON can hold, and those that are arrays. Estimators are in neither."""
    plain, arrays = {}, {}
    for name, value in model.get_params(deep=False).items():
        if isinstance(value, BaseEstimator):
            continue
        if isinstance(value, np.random.RandomState):
            plain[name] = archive.random_state_to_json(value)
        elif isinstance(value, os.PathLike):
            plain[name] = os.fspath(value)
        elif (
            value is None
            or isinstance(value, str)
            or not (np.ndim(value) or isinstance(value, Set))
        ):
            plain[name] = np.asarray(value).item()
        else:
            array = np.asarray(sorted(value) if isinstance(value, Set) else value)
            arrays[name] = np.array(array.tolist()) if array.dtype == object else array
            if arrays[name].dtype == object:
                arrays[name] = array.astype(float)
    return plain, arrays


def save(model: Any, path: PathLike) -> None:
    arrays: dict[str, Array] = {}
    archive.write(path, "model", _encode(model, model._records(), "", arrays), arrays)


def load(path: PathLike) -> Any:
    """Read a model that `save` wrote. No code from the file is run."""
    with archive.reading(path, "model") as (header, arrays):
        return Saved(header, arrays, "").fitted()


def _encode(
    model: Any, records: Mapping[str, Any], prefix: str, arrays: dict[str, Array]
) -> dict[str, Any]:
    """The header of a model. Its arrays are added to `arrays`."""
    plain, own = encode_parameters(model)
    arrays |= {f"{prefix}parameters.{name}": array for name, array in own.items()}
    inner = {
        f"parameters.{name}": _encode(value, {}, f"{prefix}parameters.{name}.", arrays)
        for name, value in model.get_params(deep=False).items()
        if isinstance(value, BaseEstimator)
    }
    for name, record in records.items():
        if isinstance(record, BaseEstimator):
            inner[name] = _encode(record, record._records(), f"{prefix}{name}.", arrays)
        else:
            arrays |= archive.flatten(record, prefix + name)
    names = getattr(model, "feature_names_in_", None)
    return {
        "class": next(name for name, cls in ESTIMATORS.items() if isinstance(model, cls)),
        "parameters": plain,
        "feature_names": None if names is None else list(names),
        "inner": inner,
    }


@dataclass(frozen=True)
class Saved:
    """One estimator's part of a file."""

    header: Mapping[str, Any]
    arrays: Mapping[str, Array]
    prefix: str

    def optional(self, kind: type[Record], name: str) -> Record | None:
        return archive.restore(kind, self.arrays, self.prefix + name)

    def record(self, kind: type[Record], name: str) -> Record:
        if (record := self.optional(kind, name)) is None:
            raise KeyError(name)
        return record

    def inner(self, name: str) -> Saved:
        return Saved(self.header["inner"][name], self.arrays, f"{self.prefix}{name}.")

    def unfitted(self) -> Any:
        model = ESTIMATORS[self.header["class"]]()
        for name, default in model.get_params().items():
            key, value = f"parameters.{name}", self.header["parameters"].get(name, default)
            if key in self.header.get("inner", ()):
                value = self.inner(key).unfitted()
            elif isinstance(value, dict):
                value = archive.random_state_from_json(value)
            setattr(model, name, self.arrays.get(self.prefix + key, value))
        return model

    def fitted(self) -> Any:
        model = self.unfitted()
        if self.header["feature_names"] is not None:
            model.feature_names_in_ = np.array(self.header["feature_names"], object)
        model._restore(self)
        return model
