"""Records as documents to encode: one text or one chat each, and all of one kind."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokpool._records import keys, prompts
from tokpool._records.batch import Batch, RecordError
from tokpool._records.keys import AmbiguousError, Choice
from tokpool._records.prompts import Chat
from tokpool._records.rows import holds_texts, records_of


class Documents(NamedTuple):
    # An Arrow array of texts, or a list of chats.
    values: Any
    # The index in the batch of each.
    rows: NDArray[np.int64]


class Reader:
    def __init__(self, choice: Choice, spell: Callable[[Choice], str]) -> None:
        """`spell` says how the user would make a choice."""
        self._choice, self._spell = choice, spell
        # None until there has been a document.
        self.has_chats: bool | None = None
        # Those that have been encoded, in order.
        self.keys: dict[str, None] = {}

    def documents(self, batch: Batch, on_bad: Callable[[int, RecordError], None]) -> Documents:
        """Raises ValueError where no record is at fault by itself."""
        if self.has_chats is None and len(batch.records) > 1:
            self._one_by_one(batch._replace(records=batch.records[:1]), lambda *_: None)
        texts = self._as_column(batch.records) if self.has_chats is False else None
        return self._one_by_one(batch, on_bad) if texts is None else Documents(texts, np.arange(len(texts)))

    def _as_column(self, records: Any) -> Any:
        """The texts, if no record needs a look of its own."""
        key = self._choice.field or "text"
        if not isinstance(records, list):
            texts = records[key] if self._is_plain(key, records.column_names) else None
            return texts if texts is not None and holds_texts(texts.type) and not texts.null_count else None
        if set(map(type, records)) == {dict} and self._is_plain(key, set().union(*records)):
            records = [record.get(key) for record in records]
        try:
            return pa.array(records, pa.large_string()) if set(map(type, records)) == {str} else None
        except UnicodeEncodeError:
            return None

    def _is_plain(self, key: str, names: Collection[str]) -> bool:
        return key in names and key in self.keys and (self._choice.field is not None or keys.is_plain_text(names))

    def _one_by_one(self, batch: Batch, on_bad: Callable[[int, RecordError], None]) -> Documents:
        values, rows = [], []
        for row, record in enumerate(records_of(batch.records, self._choice.may_need)):
            try:
                values.append(self._document(record))
                rows.append(row)
            except RecordError as error:
                on_bad(row, error)
            except AmbiguousError as error:
                advice = "; pass " + ", or ".join(map(self._spell, error.choices)) if error.choices else ""
                raise ValueError(f"{batch.name(row)}: {error}{advice}") from None
        return Documents(values if self.has_chats else pa.array(values, pa.large_string()), np.array(rows, np.int64))

    def _document(self, record: Any) -> prompts.Prompt:
        found, names = prompts.of_record(record, self._choice, needs_answers=True)
        if len(found) != 1:
            raise RecordError(f"it has {len(found)} texts, and a document is one")
        is_chat = isinstance(found[0], Chat)
        if self.has_chats not in (None, is_chat):
            this, earlier = ("a chat", "texts") if is_chat else ("a text", "chats")
            raise AmbiguousError(f"it is {this}, and the records before it are {earlier}; encode each kind apart", [])
        self.has_chats = is_chat
        self.keys |= dict.fromkeys(names)
        return found[0]
