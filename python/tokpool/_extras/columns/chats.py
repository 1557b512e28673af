"""Chats to a table of ids and masks."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tokpool._errors import prefix
from tokpool._extras.chats.encoding import encode_chats, is_an_open_reply
from tokpool._extras.columns import texts
from tokpool._records.batch import Namer
from tokpool._records.prompts import Chat

SCHEMA = texts.SCHEMA.append(pa.field("assistant_masks", pa.list_(pa.int8())))


def encode(tokenizer: Any, chats: Sequence[Chat], name: Namer, eos: int | None = None) -> Any:
    """Each has `encode_chat`'s options. `eos` is appended to each."""
    # The mask changes at each edge, from 0 at first.
    rows, edges, ends = [np.zeros(0, np.int32)], [0], [0]
    for options, same in itertools.groupby(range(len(chats)), lambda row: chats[row].options):
        for ids, spans, last in _encode_rows(tokenizer, {row: chats[row].messages for row in same}, options, name):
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
    offsets, flat = pa.array(ends, pa.int32()), (np.concatenate(rows, dtype=np.int32), mask)
    return pa.table([pa.ListArray.from_arrays(offsets, values) for values in flat], schema=SCHEMA)


def _encode_rows(tokenizer: Any, chats: dict[int, Any], options: dict[str, Any], name: Namer) -> list[Any]:
    def as_arrays(strings: list[str]) -> list[Any]:
        table = texts.encode(tokenizer, texts.of_strings(strings, str), {"add_special_tokens": False}, str)
        ids = table["input_ids"].combine_chunks()
        values = ids.values.to_numpy()
        return [values[start:end] for start, end in itertools.pairwise(ids.offsets.to_numpy().tolist())]

    try:
        # A column takes longer to start than a few lists take to make.
        return encode_chats(tokenizer, list(chats.values()), options, as_arrays if len(chats) > 8 else None)
    except Exception as error:
        if len(chats) == 1:
            prefix(error, name(*chats))
            raise
    # One of them is bad, and only alone can it say which.
    return [_encode_rows(tokenizer, {row: messages}, options, name)[0] for row, messages in chats.items()]
