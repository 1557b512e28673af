"""`encode_arrow`: a column of texts or chats to a table of ids."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tokpool import _native
from tokpool._errors import prefix
from tokpool._extras.chats.encoding import encode_chats, is_an_open_reply
from tokpool._records.rows import Namer, rows_of, without_nulls
from tokpool._state import is_pooled

try:
    import pyarrow as pa
except ImportError as error:
    raise ImportError('this needs pyarrow, which comes with `pip install "tokpool[corpus]"`') from error

IDS, MASKS = pa.list_(pa.int32()), pa.list_(pa.int8())
_TEXT_OPTIONS = ("add_special_tokens", "truncation", "max_length", "split_special_tokens")
# A column is encoded in pieces of about this size, each of which becomes a chunk. So no offset overflows, and Ctrl-C
# is heard in between.
_PIECE_BYTES = 16 << 20
_PIECE_ROWS = 1 << 20
_CHATS_IN_A_PIECE = 1024


def encode(tokenizer: Any, column: Any, options: dict[str, Any], name: Namer = "row {}".format) -> Any:
    if hasattr(column, "to_arrow"):  # Polars
        column = column.to_arrow()
    elif hasattr(getattr(column, "array", None), "__arrow_array__"):  # pandas
        column = pa.array(column)
    elif hasattr(column, "tolist") and not isinstance(column, pa.Array):
        missing = column.isna().tolist() if hasattr(column, "isna") else [False] * len(column)
        # pandas has a chat from Arrow as an array, whose structs have been filled with nulls.
        rows = (without_nulls(row) if isinstance(row, np.ndarray) else row for row in column.tolist())
        column = [None if is_missing else row for row, is_missing in zip(rows, missing, strict=True)]
    if isinstance(column, Sequence) and not isinstance(column, str | bytes):
        if isinstance(next((row for row in column if row is not None), ""), list | tuple | np.ndarray):
            starts = range(0, len(column), _CHATS_IN_A_PIECE)
            pieces = (list(column[start : start + _CHATS_IN_A_PIECE]) for start in starts)
            return _chats(tokenizer, pieces, options, name)
        column = _of_strings(column, name)
    if not isinstance(column, pa.Array | pa.ChunkedArray):
        raise TypeError(f"column must be an Arrow array, a series or a list, not {type(column).__name__}")
    chunks = column.chunks if isinstance(column, pa.ChunkedArray) else [column]
    if _holds_chats(column.type):
        return _chats(tokenizer, _chat_pieces(chunks), options, name)
    if not _holds_texts(column.type):
        raise TypeError(f"column must hold strings, or lists of messages, not {column.type}")
    if unknown := [option for option in options if option not in _TEXT_OPTIONS]:
        raise TypeError(f"a column of texts takes no {unknown[0]!r}; its options are {', '.join(_TEXT_OPTIONS)}")
    encoded, start = [], 0
    for piece in _text_pieces(chunks):
        encoded.append(_encode_texts(tokenizer, piece, options, functools.partial(_from, start, name)))
        start += len(piece)
    return pa.table({"input_ids": pa.chunked_array(encoded, IDS)})


def _from(start: int, name: Namer, row: int) -> str:
    return name(start + row)


def _holds_texts(kind: Any) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return kind in (pa.string(), pa.large_string(), pa.string_view(), pa.null())


def _holds_chats(kind: Any) -> bool:
    is_list = hasattr(kind, "value_field")
    return is_list and (pa.types.is_struct(kind.value_type) or pa.types.is_map(kind.value_type))


def _of_strings(rows: Sequence[Any], name: Namer) -> Any:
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
    return np.frombuffer(texts.buffers()[1], np.int64, len(texts) + 1, 8 * texts.offset)


def _encode_texts(tokenizer: Any, texts: Any, options: dict[str, Any], name: Namer) -> Any:
    if texts.null_count == len(texts):
        return pa.nulls(len(texts), IDS)
    if texts.null_count:
        present = texts.is_valid().to_numpy(zero_copy_only=False)
        rows = np.flatnonzero(present)
        encoded = _encode_texts(tokenizer, texts.drop_null(), options, lambda row: name(rows[row]))
        return encoded.take(pa.array(np.cumsum(present) - 1, mask=~present))
    data = np.frombuffer(texts.buffers()[2] or b"", np.uint8)
    if is_pooled(tokenizer) and (buffers := _native.encode_column(tokenizer, data, _offsets(texts), options, name)):
        return pa.ListArray.from_arrays(buffers[1], buffers[0])
    strings = []
    for row, text in enumerate(texts.view(pa.large_binary()).to_pylist()):
        try:
            strings.append(text.decode())
        except UnicodeDecodeError as error:
            raise ValueError(f"{name(row)}: byte {error.start} is not valid UTF-8") from None
    return pa.array(tokenizer(strings, **options)["input_ids"], IDS)


def _chat_pieces(chunks: list[Any]) -> Iterator[list[Any]]:
    for chunk in chunks:
        for start in range(0, len(chunk), _CHATS_IN_A_PIECE):
            yield rows_of(chunk.slice(start, _CHATS_IN_A_PIECE))


def _chats(tokenizer: Any, pieces: Iterator[list[Any]], options: dict[str, Any], name: Namer) -> Any:
    tables, start = [chat_table(tokenizer, [], name)], 0
    for piece in pieces:
        tables.append(chat_table(tokenizer, [(chat, options) for chat in piece], functools.partial(_from, start, name)))
        start += len(piece)
    return pa.concat_tables(tables)


def chat_table(tokenizer: Any, chats: Sequence[tuple[Any, dict[str, Any]]], name: Namer, eos: int | None = None) -> Any:
    """Of messages, each with `encode_chat`'s options. `eos` is appended to each."""
    present = np.array([messages is not None for messages, _ in chats], bool)
    # The mask changes at each edge, from 0 at first.
    rows, edges, ends = [np.zeros(0, np.int32)], [0], [0]
    for options, same in itertools.groupby(np.flatnonzero(present).tolist(), lambda row: chats[row][1]):
        for ids, spans, last in _encode_rows(tokenizer, {row: chats[row][0] for row in same}, options, name):
            start, end = ends[-1], ends[-1] + len(ids)
            for first, past in spans:
                # Two replies may share a token.
                edges += max(start + first, edges[-1]), start + past
            rows.append(ids)
            if eos is not None:
                rows.append(np.array([eos], np.int32))
                edges += [end, end + 1] if is_an_open_reply(tokenizer, last, options) else []
            ends.append(end + (eos is not None))
    mask = np.repeat(np.arange(len(edges)).astype(np.int8) & 1, np.diff([*edges, ends[-1]]))
    flat, offsets = (
        {"input_ids": np.concatenate(rows, dtype=np.int32), "assistant_masks": mask},
        pa.array(ends, pa.int32()),
    )
    table = pa.table({column: pa.ListArray.from_arrays(offsets, values) for column, values in flat.items()})
    return table if present.all() else table.take(pa.array(np.cumsum(present) - 1, mask=~present))


def _encode_rows(tokenizer: Any, chats: dict[int, Any], options: dict[str, Any], name: Namer) -> list[Any]:
    def as_arrays(texts: list[str]) -> list[Any]:
        ids = encode(tokenizer, texts, {"add_special_tokens": False}, lambda _: "its text")[
            "input_ids"
        ].combine_chunks()
        values = ids.values.to_numpy()
        return [values[start:end] for start, end in itertools.pairwise(ids.offsets.to_pylist())]

    try:
        # A column takes longer to start than a few lists take to make.
        return encode_chats(tokenizer, list(chats.values()), options, as_arrays if len(chats) > 8 else None)
    except Exception as error:
        if len(chats) == 1:
            prefix(error, name(*chats))
            raise
    # One of them is bad, and only alone can it say which.
    return [_encode_rows(tokenizer, {row: messages}, options, name)[0] for row, messages in chats.items()]
