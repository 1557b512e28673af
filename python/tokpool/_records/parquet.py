"""The records of a Parquet file."""

import io
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tokpool._records import batch
from tokpool._records.batch import Batch

# A file's sizes say little of its rows', since a value that repeats is stored once. So few rows are read at a time.
_MOST_ROWS = 64


def batches(source: io.BufferedReader, is_wanted: Callable[[Any], bool]) -> Iterator[Batch]:
    """Of the columns whose Arrow fields are wanted."""
    try:
        file = pq.ParquetFile(source, buffer_size=1 << 20, pre_buffer=False)
        names, metadata = file.schema_arrow.names, file.metadata
        columns = [field.name for field in file.schema_arrow if is_wanted(field)] or names[:1]
        stored = sum(metadata.row_group(index).total_byte_size for index in range(metadata.num_row_groups))
        rows = min(max(batch.SIZE * metadata.num_rows // max(stored, 1), 1), _MOST_ROWS)
        parts, size, done = list[Any](), 0, 0
        for part in file.iter_batches(rows, columns=columns, use_threads=False):
            parts.append(part)
            size += part.get_total_buffer_size() + 100 * len(part)
            done += len(part)
            if size >= batch.SIZE or done == metadata.num_rows:
                joined = pa.concat_batches(parts)
                yield Batch(joined, _namer(done - len(joined)), names)
                parts, size = [], 0
    except pa.ArrowException as error:
        raise OSError(str(error)) from None


def _namer(before: int) -> batch.Namer:
    return lambda row: f"row {before + row + 1}"
