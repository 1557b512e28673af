"""From a batch of records to a table for the output, less the bad records."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokpool._errors import CommandError
from tokpool._extras.columns import chats, texts
from tokpool._records.batch import Batch
from tokpool._records.documents import Documents
from tokpool._records.keys import Choice, holder_of
from tokpool._records.prompts import Chat

# Is told the row and the cause.
OnBad = Callable[[int, object], None]
_NO_PLACE = "\0"


class Options(NamedTuple):
    choice: Choice
    format: str
    append_eos: bool
    # Its text.
    chat_template: str | None
    max_tokens: int | None
    sanitize: bool
    skip_bad: bool


class Encoder:
    def __init__(self, tokenizer: Any, options: Options) -> None:
        if options.append_eos and tokenizer.eos_token_id is None:
            raise CommandError("--append-eos needs an end-of-sequence token, and this tokenizer has none")
        self._tokenizer, self._options = tokenizer, options
        self._eos = tokenizer.eos_token_id if options.append_eos else None
        self._for_texts = {"split_special_tokens": True} if options.sanitize else {}
        self._for_chats: dict[str, Any] = {"sanitize_control_tokens": True} if options.sanitize else {}
        if options.chat_template is not None:
            self._for_chats["chat_template"] = options.chat_template
        self._is_checked = False

    def encode(self, documents: Documents, on_bad: OnBad) -> tuple[Any, Any]:
        """The table, and for each of its rows the one in the batch."""
        values, rows = documents
        if not self._is_checked:
            self._check(values)
        tables = self._parts(documents, on_bad) or [(self._encode(values[:0]), rows[:0])]
        table = pa.concat_tables(table for table, _ in tables)
        kept = np.concatenate([rows for _, rows in tables])
        if (most := self._options.max_tokens) is not None:
            lengths = pc.list_value_length(table["input_ids"]).to_numpy()
            for row, length in zip(kept[lengths > most], lengths[lengths > most], strict=True):
                on_bad(row, f"it has {length} tokens, and --max-tokens is {most}")
            table, kept = table.filter(lengths <= most), kept[lengths <= most]
        return table, kept

    def _parts(self, documents: Documents, on_bad: OnBad) -> list[tuple[Any, Any]]:
        """Where encoding raises, smaller and smaller parts find the records at fault."""
        values, rows = documents
        try:
            return [(self._encode(values), rows)]
        except MemoryError:
            raise CommandError("there is not enough memory") from None
        except Exception as error:  # a template may raise anything
            if len(rows) == 1:
                on_bad(rows[0], str(error).replace(f"{_NO_PLACE}: ", "").replace(f" ({_NO_PLACE})", ""))
                return []
        size = -(-len(rows) // 16)
        parts = (Documents(values[at : at + size], rows[at : at + size]) for at in range(0, len(rows), size))
        return [found for part in parts for found in self._parts(part, on_bad)]

    def _encode(self, values: Any) -> Any:
        if isinstance(values, list):
            given = [chat.with_options(self._for_chats) for chat in values]
            return chats.encode(self._tokenizer, given, lambda _: _NO_PLACE, self._eos)
        table = texts.encode(self._tokenizer, values, self._for_texts, lambda _: _NO_PLACE)
        return table if self._eos is None else pa.table({"input_ids": _appended(table["input_ids"], self._eos)})

    def _check(self, values: Any) -> None:
        """For what would be wrong with every record."""
        tokenizer, self._is_checked = self._tokenizer, True
        if not isinstance(values, list) and self._options.chat_template is not None:
            raise CommandError("--chat-template is for chats, and these are texts; --prompt and --reply make chats")
        own = values[0].options if isinstance(values, list) else {}

        def encoded(text: str) -> list[int]:
            chat = Chat([{"role": "user", "content": text}], {"chat_template": own.get("chat_template")})
            probe = [chat] if isinstance(values, list) else pa.array([text])
            return self._encode(probe)["input_ids"][0].as_py()  # type: ignore[no-any-return]

        try:
            ids = encoded("a")
        except NotImplementedError as error:
            raise CommandError(f"--sanitize: {error}".replace(f"{_NO_PLACE}: ", "")) from None
        except Exception:  # each record will say why
            if not (tokenizer.chat_template or self._options.chat_template or own.get("chat_template")):
                raise CommandError("this tokenizer has no chat template; pass one with --chat-template FILE") from None
            return
        token, id = tokenizer.eos_token, tokenizer.eos_token_id
        if self._options.sanitize and token and encoded(f"a{token}a").count(id) > ids.count(id):
            raise CommandError(
                f"--sanitize cannot work, since this tokenizer's class reads {token} in any text as a token"
            )


def _appended(column: Any, value: int) -> Any:
    def of(rows: Any) -> Any:
        offsets = rows.offsets.to_numpy()
        values = np.insert(rows.flatten().to_numpy(), offsets[1:] - offsets[0], value)
        return pa.ListArray.from_arrays(offsets - offsets[0] + np.arange(len(offsets), dtype=np.int32), values)

    return pa.chunked_array(list(map(of, column.chunks)), column.type)


def kept_column(batch: Batch, key: str, rows: Any, kind: Any) -> Any:
    """`kind` is its type in the outputs so far, or None."""
    try:
        if not isinstance(batch.records, list):
            column = batch.records[key].take(rows) if key in batch.records.column_names else pa.nulls(len(rows))
        else:
            values = [(holder_of(key, batch.records[row]) or {}).get(key) for row in rows]
            if isinstance(kind, pa.JsonType) or any(isinstance(value, dict | list) for value in values):
                # A struct's fields would be those of the first records.
                column = pa.array([None if value is None else json.dumps(value) for value in values], pa.json_())
            else:
                column = pa.array(values)
        if kind is None:
            return column.cast(pa.string()) if pa.types.is_null(column.type) else column
        return column.cast(kind)
    except (pa.ArrowException, OverflowError, UnicodeError) as error:
        place = batch.name(rows[0]) if len(rows) else "--keep"
        raise CommandError(
            f'{place}: from here on, the values of "{key}" do not fit into one column ({error})'
        ) from None
