"""`BatchEncoding.encodings`, computed when first read."""

from collections import UserList
from typing import Any

from tokenizers import Encoding

from tokpool._native import Rows

_COLUMNS = frozenset({"ids", "type_ids", "attention_mask", "special_tokens_mask"})
_NEED_WINDOWS = frozenset({"overflowing", "pad", "truncate", "set_sequence_id"})


def _encoding(state: bytes) -> Encoding:
    encoding = Encoding()
    encoding.__setstate__(state)
    return encoding


class Encodings(UserList[Any]):
    """A list with a real `Encoding` for each whole row, and a `Row` for each truncated one."""

    rows: Rows
    windowless: list[Encoding]

    @classmethod
    def of(cls, rows: Rows) -> "Encodings":
        encodings = cls.__new__(cls)
        encodings.rows = rows
        return encodings

    def __getattr__(self, name: str) -> list[Any]:
        # Not cached_property, which on Python 3.11 takes one lock for all instances.
        if name == "windowless":
            value = [_encoding(state) for state in self.rows.states()]
        elif name == "data":
            value = [Row(self.rows, i, e) if self.rows.is_truncated(i) else e for i, e in enumerate(self.windowless)]
        else:
            raise AttributeError(f"a list of encodings has no attribute {name!r}")
        return vars(self).setdefault(name, value)  # type: ignore[no-any-return]

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self.data,)

    def __copy__(self) -> Any:
        return list(self.data)

    copy = __copy__


class Row:
    """Stands in for an `Encoding`, and builds its alignments and its overflow windows only if they are read."""

    def __init__(self, rows: Rows, index: int, source: Encoding | Encodings) -> None:
        self._rows, self._index, self._source = rows, index, source
        self._has_windows = not rows.is_truncated(index)

    def _real(self, *, windows: bool = False) -> Encoding:
        if windows and not self._has_windows:
            self._source, self._has_windows = _encoding(self._rows.overflowing_state(self._index)), True
        elif isinstance(source := self._source, Encodings):
            self._source = source.windowless[self._index]
        return self._source

    def __getattr__(self, name: str) -> Any:
        if isinstance(self._source, Encodings):
            if name in _COLUMNS:
                return self._rows.column(self._index, name)
            if name == "n_sequences":
                return self._rows.n_sequences(self._index)
            if name == "overflowing" and self._has_windows:
                return []
        return getattr(self._real(windows=name in _NEED_WINDOWS), name)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return Encoding

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        return repr(self._real())

    def __reduce__(self) -> tuple[Any, ...]:
        return Encoding, (), self._real(windows=True).__getstate__()
