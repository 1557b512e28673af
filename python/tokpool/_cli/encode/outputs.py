"""The two formats that `tokpool encode` writes. Each writer takes tables, and is done when it is closed."""

import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from tokpool._extras.columns import texts

_ROWS_AT_ONCE = 1 << 20


class Parquet:
    SUFFIXES = (".parquet",)

    def __init__(self, paths: Sequence[Path], _largest_id: int) -> None:
        self._file = paths[0].open("wb")
        self._writer: Any = None

    def write(self, table: Any) -> None:
        # Building a dictionary of ids takes longer than encoding the text.
        self._writer = self._writer or pq.ParquetWriter(
            self._file, table.schema, use_dictionary=False, write_statistics=False, compression="zstd"
        )
        self._writer.write_table(table)

    def close(self) -> None:
        with self._file:
            if self._writer is None:
                self.write(texts.SCHEMA.empty_table())
            self._writer.close()


class Megatron:
    """`.bin` is all ids. `.idx` is a header, each sequence's length, its offset in bytes, and each document's start."""

    SUFFIXES = (".bin", ".idx")
    _HEADER = struct.Struct("<9sQBQQ")

    def __init__(self, paths: Sequence[Path], largest_id: int) -> None:
        # Megatron's own choice, and its codes for the two.
        self._type, self._code = (np.dtype("<u2"), 8) if largest_id < 65499 else (np.dtype("<i4"), 4)
        self._ids, self._index, self._count = paths[0].open("wb"), paths[1].open("w+b"), 0
        self._index.seek(self._HEADER.size)

    def write(self, table: Any) -> None:
        for rows in table["input_ids"].chunks:
            self._ids.write(rows.flatten().to_numpy().astype(self._type, copy=False))
            self._index.write(np.diff(rows.offsets.to_numpy()).astype("<i4"))
            self._count += len(rows)

    def close(self) -> None:
        with self._ids, self._index as index:
            # The lengths are read back, so that memory does not grow with their number.
            offset = 0
            for start in range(0, self._count, _ROWS_AT_ONCE):
                index.seek(self._HEADER.size + 4 * start)
                lengths = np.frombuffer(index.read(4 * min(_ROWS_AT_ONCE, self._count - start)), "<i4")
                sizes = lengths.astype("<i8") * self._type.itemsize
                index.seek(0, 2)
                index.write(offset + np.cumsum(sizes) - sizes)
                offset += int(sizes.sum())
            for start in range(0, self._count + 1, _ROWS_AT_ONCE):
                index.write(np.arange(start, min(start + _ROWS_AT_ONCE, self._count + 1), dtype="<i8"))
            index.seek(0)
            index.write(self._HEADER.pack(b"MMIDIDX", 1, self._code, self._count, self._count + 1))


WRITERS: dict[str, type[Parquet | Megatron]] = {"parquet": Parquet, "megatron": Megatron}
