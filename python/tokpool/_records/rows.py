"""The rows of an Arrow array, as Python values."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from tokpool._records.batch import RecordError
from tokpool._records.messages import parsed

_STRINGS = (pa.string(), pa.large_string(), pa.string_view())


def holds_texts(kind: Any) -> bool:
    return (kind.value_type if pa.types.is_dictionary(kind) else kind) in (*_STRINGS, pa.null())


def without_nulls(value: Any) -> Any:
    """Of a value that was in Arrow, which gives each struct the fields of all. A template can tell a null from none."""
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return [without_nulls(item) for item in value] if isinstance(value, list | np.ndarray) else value


def with_nulls(values: Any, rows: Any, count: int) -> Any:
    """Spreads an array or a table out to these of `count` rows. The others are null."""
    if len(rows) == count:
        return values
    indices = np.full(count, -1)
    indices[rows] = np.arange(len(rows))
    return values.take(pa.array(indices, mask=indices < 0))


def records_of(records: Any, is_wanted: Callable[[Any], bool]) -> list[Any]:
    """Of a batch. One that Python cannot hold is a RecordError."""
    if isinstance(records, list):
        return records
    try:
        return _of_fields(
            {field.name: records[field.name] for field in records.schema if is_wanted(field)}, len(records)
        )
    except (pa.ArrowException, ValueError, KeyError, OverflowError) as error:
        if len(records) == 1:
            return [RecordError(f"it has a value that cannot be read ({error})")]
    return [record for row in range(len(records)) for record in records_of(records.slice(row, 1), is_wanted)]


def rows_of(array: Any) -> list[Any]:
    """A struct's null fields are left out. JSON is parsed, and keeps its nulls."""
    kind = array.type
    if kind in _STRINGS[:2]:
        return array.to_numpy(zero_copy_only=False).tolist()  # type: ignore[no-any-return]
    if isinstance(kind, pa.JsonType):
        return list(map(parsed, array.storage.to_pylist()))
    if pa.types.is_dictionary(kind):
        values = rows_of(array.dictionary)
        return [None if index is None else values[index] for index in array.indices.to_pylist()]
    if pa.types.is_struct(kind):
        rows: list[Any] = _of_fields(dict(zip(kind.names, array.flatten(), strict=True)), len(array))
    elif pa.types.is_map(kind):
        pairs = rows_of(pa.ListArray.from_arrays(array.offsets, array.values))
        key, item = kind.key_field.name, kind.item_field.name
        rows = [{pair[key]: pair.get(item) for pair in row} for row in pairs]
    elif hasattr(kind, "value_field"):
        items, ends = rows_of(array.flatten()), itertools.accumulate(array.value_lengths().fill_null(0).to_pylist())
        rows = [items[start:end] for start, end in itertools.pairwise([0, *ends])]
    else:
        return array.to_pylist()  # type: ignore[no-any-return]
    for index in _nulls(array):
        rows[index] = None
    return rows


def _of_fields(fields: dict[str, Any], count: int) -> list[Any]:
    rows: list[dict[str, Any]] = [{} for _ in range(count)]
    for name, field in fields.items():
        for row, value in zip(rows, rows_of(field), strict=True):
            row[name] = value
        for index in _nulls(field):
            del rows[index][name]
    return rows


def _nulls(array: Any) -> list[int]:
    return np.flatnonzero(array.is_null().to_numpy(zero_copy_only=False)).tolist() if array.null_count else []
