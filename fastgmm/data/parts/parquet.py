"""Parquet files."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from fastgmm.data.parts.arrow import pa, parquet, to_array
from fastgmm.data.parts.base import File
from fastgmm.data.table import working_dtype
from fastgmm.model.covariance import Array

_BUFFER_BYTES = 1 << 16  # for each column; without one, pyarrow holds a whole row group


class Parquet(File):
    columnar = True

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with self._open() as file:
            schema, self.n_rows = file.schema_arrow, file.metadata.num_rows
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        self._fields = [field for field in schema if field.name not in index]
        self.names, self.n_columns = [field.name for field in self._fields], len(self._fields)

    def dtype(self, columns: Sequence[int]) -> np.dtype:
        dtypes = set()
        for column in columns:
            kind = self._fields[column].type
            kind = kind.value_type if pa.types.is_dictionary(kind) else kind
            if pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind):
                dtypes.add(np.dtype(kind.to_pandas_dtype()))
            elif pa.types.is_decimal(kind):
                dtypes.add(np.dtype(np.float64))
            else:
                raise ValueError(
                    f"{self.label}, {self.describe(column)} holds {kind}, not numbers. "
                    "Choose the numeric columns with scan(..., columns=[...])."
                )
        return np.result_type(*dtypes)

    def chunks(self, columns: Sequence[int], size: int) -> Iterator[Array]:
        if not self.n_rows:  # such a file may have no types either
            return
        names, dtype = [self._fields[c].name for c in columns], working_dtype(self.dtype(columns))
        with self._open() as file:
            for batch in file.iter_batches(size, columns=list(dict.fromkeys(names))):
                yield to_array([batch.column(name) for name in names], dtype)

    @contextmanager
    def _open(self) -> Iterator[Any]:
        with pa.OSFile(str(self.path)) as handle:  # given a name, pyarrow may take it for a URL
            try:
                options = {"buffer_size": _BUFFER_BYTES, "page_checksum_verification": True}
                yield parquet.ParquetFile(handle, pre_buffer=False, **options)
            except (pa.ArrowException, OSError) as error:
                self.check_unchanged()
                raise ValueError(f"{self.label} is truncated or damaged: {error}") from None
