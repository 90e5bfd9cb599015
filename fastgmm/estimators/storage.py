"""`save` and `load`. docs/saving.md describes the format."""

from __future__ import annotations

import os
from typing import Any, TypeVar

import numpy as np

from fastgmm.data.atomic import PathLike
from fastgmm.estimators.validation import checked_array
from fastgmm.fitting import archive
from fastgmm.fitting.state import Backlog, Fitted
from fastgmm.model.covariance import Array
from fastgmm.model.mixture import Mixture

Class = TypeVar("Class", bound=type)
ESTIMATORS: dict[str, Any] = {}  # the classes that a file may name


def stored(cls: Class) -> Class:
    ESTIMATORS[cls.__name__] = cls
    return cls


def encode_parameters(model: Any) -> tuple[dict[str, Any], dict[str, Array]]:
    """Those that JSON can hold, and those that are arrays."""
    plain, arrays = {}, {}
    for name, value in model.get_params(deep=False).items():
        if isinstance(value, np.random.RandomState):
            plain[name] = archive.random_state_to_json(value)
        elif isinstance(value, os.PathLike):
            plain[name] = os.fspath(value)
        elif value is None or isinstance(value, str) or np.ndim(value) == 0:
            plain[name] = np.asarray(value).item()
        else:
            array = np.asarray(value)
            arrays[name] = array.astype(float) if array.dtype == object else array
    return plain, arrays


def save(model: Any, fitted: Fitted, backlog: Backlog | None, path: PathLike) -> None:
    plain, arrays = encode_parameters(model)
    names = getattr(model, "feature_names_in_", None)
    header = {
        "class": next(name for name, cls in ESTIMATORS.items() if isinstance(model, cls)),
        "parameters": plain,
        "feature_names": None if names is None else list(names),
    }
    arrays = {f"parameters.{name}": array for name, array in arrays.items()}
    arrays |= archive.flatten(fitted, "fit") | archive.flatten(backlog, "backlog")
    archive.write(path, "model", header, arrays)


def load(path: PathLike) -> Any:
    """Read a model that `save` wrote. No code from the file is run."""
    with archive.reading(path, "model") as (header, arrays):
        model = ESTIMATORS[header["class"]]()
        for name in model.get_params():
            value = arrays.get(
                f"parameters.{name}", header["parameters"].get(name, getattr(model, name))
            )
            setattr(
                model,
                name,
                archive.random_state_from_json(value) if isinstance(value, dict) else value,
            )
        fitted = archive.restore(Fitted, arrays, "fit")
        if fitted is None:
            raise KeyError("fit")
        _check_shapes(fitted.run.mixture)
        model.n_features_in_ = fitted.run.mixture.means.shape[1]
        if header["feature_names"] is not None:
            model.feature_names_in_ = np.array(header["feature_names"], object)
        model._publish(fitted, archive.restore(Backlog, arrays, "backlog"))
    return model


def _check_shapes(mixture: Mixture) -> None:
    k, d = mixture.means.shape
    checked_array(mixture.means, (k, d), "means")
    checked_array(mixture.weights + np.exp(mixture.log_weights), (k,), "weights")
    checked_array(mixture.covariances, mixture.kind.shape(k, d), "covariances")
    checked_array(mixture.factors, mixture.kind.shape(k, d), "factors")
