"""Takes what users have, finds out whether it holds texts, chats or records, and encodes it a piece at a time."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tokpool._extras.columns import chats, texts
from tokpool._records import keys
from tokpool._records.batch import Batch, Namer, RecordError
from tokpool._records.documents import Reader
from tokpool._records.keys import Choice
from tokpool._records.prompts import Chat, NothingError
from tokpool._records.rows import holds_texts, rows_of, with_nulls, without_nulls

# Of those that become Python objects.
_ROWS_IN_A_PIECE = 1024


def encode(tokenizer: Any, source: Any, options: dict[str, Any]) -> Any:
    column = _as_column(source)
    if isinstance(column, list):
        kind = type(next((row for row in column if row is not None), ""))
        if issubclass(kind, dict):
            return _of_records(tokenizer, column, options)
        if issubclass(kind, list | tuple | np.ndarray):
            return _of_chats(tokenizer, column, options)
        return texts.encode(tokenizer, texts.of_strings(column, _row), options, _row)
    if pa.types.is_struct(column.type):
        return _of_records(tokenizer, column, options)
    if holds_texts(column.type):
        return texts.encode(tokenizer, column, options, _row)
    if isinstance(column.type, pa.JsonType):
        return encode(tokenizer, [row for chunk in column.chunks for row in rows_of(chunk)], options)
    item = getattr(getattr(column.type, "value_field", None), "type", None)
    if not isinstance(item, pa.StructType | pa.MapType | pa.JsonType) and item != pa.null():
        raise TypeError(f"column must hold strings, lists of messages or records, not {column.type}")
    return _of_chats(tokenizer, column, options)


def _as_column(source: Any) -> Any:
    """A chunked array or a list. Python's objects stay so, since Arrow would reorder keys and make floats of ints."""
    if hasattr(source, "columns") and any(map(_is_of_objects, getattr(source, "dtypes", ()))):
        present = source.notna().to_dict("records")
        rows = zip(source.to_dict("records"), present, strict=True)
        return [{key: _of_object(value) for key, value in row.items() if has[key]} for row, has in rows]
    if not _is_of_objects(getattr(source, "dtype", None)):
        if hasattr(source, "__arrow_c_stream__"):
            return source if isinstance(source, pa.ChunkedArray) else pa.chunked_array(source)
        if hasattr(source, "__arrow_c_array__"):
            return pa.chunked_array([source if isinstance(source, pa.Array) else pa.array(source)])
    if hasattr(source, "tolist"):
        missing = source.isna().tolist() if hasattr(source, "isna") else [False] * len(source)
        return [
            None if is_missing else _of_object(row) for row, is_missing in zip(source.tolist(), missing, strict=True)
        ]
    if not isinstance(source, Sequence) or isinstance(source, str | bytes):
        raise TypeError(f"column must be a list or have Arrow's C interface, not {type(source).__name__}")
    return list(source)


def _is_of_objects(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind == "O"


def _of_object(value: Any) -> Any:
    """pandas has a list from Arrow as an array, whose structs have been filled with nulls."""
    return without_nulls(value) if isinstance(value, np.ndarray) else value


def _row(row: int, start: int = 0) -> str:
    return f"row {start + row}"


def _pieces(column: Any, rows: int = _ROWS_IN_A_PIECE) -> Iterator[tuple[Any, Namer]]:
    done = 0
    for chunk in [column] if isinstance(column, list) else column.chunks:
        for start in range(0, len(chunk), rows):
            yield chunk[start : start + rows], functools.partial(_row, start=done + start)
        done += len(chunk)


def _of_chats(tokenizer: Any, column: Any, options: dict[str, Any]) -> Any:
    tables = [chats.SCHEMA.empty_table()] if len(column) == 0 else []
    for piece, name in _pieces(column):
        all_chats = piece if isinstance(piece, list) else rows_of(piece)
        rows = [row for row, messages in enumerate(all_chats) if messages is not None]
        table = chats.encode(tokenizer, [Chat(all_chats[row], options) for row in rows], _of_rows(name, rows))
        tables.append(with_nulls(table, rows, len(piece)))
    return pa.concat_tables(tables)


def _of_rows(name: Namer, rows: Any) -> Namer:
    return lambda index: name(rows[index])


def _of_records(tokenizer: Any, column: Any, options: dict[str, Any]) -> Any:
    options = dict(options)
    choice = _choice(*(options.pop(name, None) for name in ("field", "prompt", "reply")))
    names = set().union(*filter(None, column)) if isinstance(column, list) else set(column.type.names)
    if len(column) and (missing := [key for key in choice.keys if key not in names]):
        raise ValueError(f"there is no column {missing[0]!r}; the columns are {', '.join(sorted(names))}")
    reader, encoded = Reader(choice, Choice.as_arguments), []
    for piece, name in _pieces(column, 8 * _ROWS_IN_A_PIECE):
        records = piece if isinstance(piece, list) else pa.record_batch(piece.flatten(), piece.type.names)
        values, rows = reader.documents(
            Batch(records, name), functools.partial(_raise_unless_null, name, names & {*choice.wanted})
        )
        if not len(rows):
            table = None
        elif reader.has_chats:
            table = chats.encode(tokenizer, [chat.with_options(options) for chat in values], _of_rows(name, rows))
        else:
            table = texts.encode(tokenizer, values, options, _of_rows(name, rows))
        encoded.append((table, rows, len(piece)))
    would_be_chats = choice.reply is not None or not {*keys.CHAT_KEYS}.isdisjoint(names & {*choice.wanted})
    has_chats = would_be_chats if reader.has_chats is None else reader.has_chats
    empty = (chats if has_chats else texts).SCHEMA.empty_table()
    tables = [with_nulls(empty if table is None else table, rows, count) for table, rows, count in encoded]
    return pa.concat_tables(tables or [empty])


def _raise_unless_null(name: Namer, read: set[str], row: int, error: RecordError) -> None:
    if not (read and isinstance(error, NothingError)):
        raise ValueError(f"{name(row)}: {error}".replace("pass --field", "pass field=")) from None


def _choice(field: Any, prompt: Any, reply: Any) -> Choice:
    prompt = (prompt,) if isinstance(prompt, str) else tuple(prompt or ())
    if bool(prompt) != (reply is not None) or (prompt and field is not None):
        raise TypeError("pass either field, or both prompt and reply")
    choice = Choice(field, prompt, reply)
    if not all(isinstance(key, str) for key in choice.keys):
        raise TypeError("field and reply must each be a column's name, and prompt one or several")
    return choice
