"""The rows of a column, as Python values."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

# From a row's index to words for an error.
Namer = Callable[[int], str]


def without_nulls(value: Any) -> Any:
    """Arrow gives each struct of a column the fields of all, and a template can tell a null from no field."""
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return [without_nulls(item) for item in value] if isinstance(value, list | np.ndarray) else value


def rows_of(array: Any) -> list[Any]:
    """`without_nulls(array.to_pylist())` for an Arrow array, several times as quickly."""
    import pyarrow as pa

    kind = array.type
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        return array.to_numpy(zero_copy_only=False).tolist()  # type: ignore[no-any-return]
    rows: list[Any]
    if pa.types.is_struct(kind) and kind.num_fields:
        rows = [{} for _ in range(len(array))]
        for name, field in zip(kind.names, array.flatten(), strict=True):
            for row, value in zip(rows, rows_of(field), strict=True):
                if value is not None:
                    row[name] = value
    elif pa.types.is_list(kind) or pa.types.is_large_list(kind):
        offsets = array.offsets.to_numpy(zero_copy_only=False)
        items = rows_of(array.values[offsets[0] : offsets[-1]])
        rows = [items[start:end] for start, end in itertools.pairwise((offsets - offsets[0]).tolist())]
    else:
        return without_nulls(array.to_pylist(maps_as_pydicts="strict"))  # type: ignore[no-any-return]
    for index in np.flatnonzero(array.is_null().to_numpy(zero_copy_only=False)) if array.null_count else ():
        rows[index] = None
    return rows
