"""A column of texts to a table of ids, with no Python object for a text or a token."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tokpool import _native
from tokpool._records.batch import Namer
from tokpool._records.rows import with_nulls
from tokpool._state import is_pooled

IDS = pa.list_(pa.int32())
SCHEMA = pa.schema({"input_ids": IDS})
_TEXT_OPTIONS = ("add_special_tokens", "truncation", "max_length", "split_special_tokens")
# A column is encoded in pieces of about this size. So no offset overflows, and Ctrl-C is heard in between.
_PIECE_BYTES = 16 << 20
_PIECE_ROWS = 1 << 20


def encode(tokenizer: Any, column: Any, options: dict[str, Any], name: Namer) -> Any:
    if unknown := [option for option in options if option not in _TEXT_OPTIONS]:
        raise TypeError(f"a column of texts takes no {unknown[0]!r}; its options are {', '.join(_TEXT_OPTIONS)}")
    encoded, start = [], 0
    for piece in _text_pieces(getattr(column, "chunks", [column])):
        encoded += _encode_texts(tokenizer, piece, options, functools.partial(_from, start, name))
        start += len(piece)
    return pa.table({"input_ids": pa.chunked_array(encoded, IDS)})


def _from(start: int, name: Namer, row: int) -> str:
    return name(start + row)


def of_strings(rows: Sequence[Any], name: Namer) -> Any:
    if not set(map(type, rows)) <= {str, type(None)}:
        for index, row in enumerate(rows):
            if not isinstance(row, str | None):
                raise TypeError(f"{name(index)}: expected a str, got {type(row).__name__}")
    try:
        return pa.array(rows, pa.large_string())
    except UnicodeEncodeError as error:
        raise ValueError(f"{name(list(rows).index(error.object))}: it has half of a surrogate pair") from None


def _text_pieces(chunks: list[Any]) -> Iterator[Any]:
    """Arrays of large strings."""
    for chunk in chunks:
        # A dictionary's rows may be far larger than the dictionary.
        rows = _PIECE_ROWS // 128 if pa.types.is_dictionary(chunk.type) else _PIECE_ROWS
        if pa.types.is_dictionary(chunk.type):
            chunk = pa.DictionaryArray.from_arrays(chunk.indices, chunk.dictionary.cast(pa.large_string()))
        for start in range(0, len(chunk), rows):
            texts = chunk.slice(start, rows).cast(pa.large_string())
            offsets = _offsets(texts)
            cuts = np.flatnonzero(np.diff((offsets[:-1] - offsets[0]) // _PIECE_BYTES)) + 1
            yield from (texts[first:end] for first, end in zip([0, *cuts], [*cuts, len(texts)], strict=True))


def _offsets(texts: Any) -> Any:
    offsets = np.frombuffer(texts.buffers()[1], np.int64, len(texts) + 1, 8 * texts.offset)
    return np.require(offsets, requirements=["ALIGNED"])


def _in_place(numbers: _native.Numbers) -> Any:
    buffer = pa.foreign_buffer(numbers.address, 4 * len(numbers), numbers)
    return pa.Array.from_buffers(pa.int32(), len(numbers), [None, buffer])


def _encode_texts(tokenizer: Any, texts: Any, options: dict[str, Any], name: Namer) -> list[Any]:
    """Chunks of ids."""
    if texts.null_count == len(texts):
        return [pa.nulls(len(texts), IDS)]
    if texts.null_count:
        rows = np.flatnonzero(texts.is_valid().to_numpy(zero_copy_only=False))
        encoded = _encode_texts(tokenizer, texts.drop_null(), options, lambda row: name(rows[row]))
        return [with_nulls(pa.concat_arrays(encoded), rows, len(texts))]
    data = np.frombuffer(texts.buffers()[2] or b"", np.uint8)
    if is_pooled(tokenizer) and (chunks := _native.encode_column(tokenizer, data, _offsets(texts), options, name)):
        return [pa.ListArray.from_arrays(_in_place(offsets), _in_place(ids)) for offsets, ids in chunks]
    strings = []
    for row, text in enumerate(texts.view(pa.large_binary()).to_pylist()):
        try:
            strings.append(text.decode())
        except UnicodeDecodeError as error:
            raise ValueError(f"{name(row)}: byte {error.start} is not valid UTF-8") from None
    return [pa.array(tokenizer(strings, **options)["input_ids"], IDS)]
