"""The texts of a block of JSON Lines as Arrow, with no Python object for a record. That is several times as quick."""

import json
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from tokpool._records import keys
from tokpool._records.keys import Choice
from tokpool._records.messages import as_messages

_TYPES = {str: pa.string(), int: pa.int64(), bool: pa.bool_()}


def read(choice: Choice, block: bytes) -> Any:
    """A record batch of the text and of the keys to keep. None if any record may need a look of its own."""
    key = choice.field or "text"
    try:
        first = json.loads(block[: block.find(b"\n")])
        schema = {name: _TYPES[type(first[name])] for name in (*choice.keep, key)}
    except (ValueError, RecursionError, LookupError, TypeError):
        return None
    if choice.reply or schema[key] != pa.string() or key in keys.CHAT_KEYS or as_messages(first[key]):
        return None
    if choice.field is None and pc.match_substring_regex(pa.scalar(block), keys.BESIDE_A_TEXT).as_py():
        return None
    parsing = pyarrow.json.ParseOptions(pa.schema(schema), unexpected_field_behavior="ignore")
    reading = pyarrow.json.ReadOptions(use_threads=False, block_size=len(block) + 1)
    try:
        [records] = pyarrow.json.read_json(pa.BufferReader(block), reading, parsing).to_batches()
        records.validate(full=True)
    except pa.ArrowInvalid:
        return None
    return None if records[key].null_count else records
