"""`BatchEncoding.encodings`, computed when first read."""

import functools
from collections import UserList
from collections.abc import Callable
from typing import Any

from transformers import BatchEncoding

from tokpool._native import RowReader, Rows
from tokpool._state.package import Encoding

# What a `RowReader` answers as an `Encoding` does.
_READ = frozenset(name for name in vars(RowReader) if name in vars(Encoding) and not name.startswith("_"))


def _encoding(row: RowReader) -> Encoding:
    encoding = Encoding()
    encoding.__setstate__(row.state())
    return encoding


class Encodings(UserList[Any]):
    """A list with a real `Encoding` for each whole row, and a `LazyEncoding` for each one with overflow windows."""

    # Native code sets this, without `__init__`. The others appear when they are first read.
    rows: Rows
    made: dict[int, Any]
    readers: dict[int, Any]

    def __getattr__(self, name: str) -> Any:
        # Not cached_property, which on Python 3.11 takes one lock for all instances.
        if name in ("made", "readers"):
            return vars(self).setdefault(name, {})
        if name == "data":
            return vars(self).setdefault(name, [self._element(index) for index in range(len(self.rows))])
        raise AttributeError(f"a list of encodings has no attribute {name!r}")

    def __len__(self) -> int:
        return len(self.data if "data" in vars(self) else self.rows)

    def __getitem__(self, index: Any) -> Any:
        if "data" in vars(self) or type(index) is not int or not 0 <= index < len(self.rows):
            return self.data[index]
        return self._element(index)

    def readable(self, index: Any) -> Any:
        """What answers as that element does, without building an `Encoding` if there is none yet."""
        known = vars(self)
        if "data" in known or type(index) is not int or not 0 <= index < len(self.rows) or index in self.made:
            return self[index]
        return self.readers[index] if index in self.readers else self.readers.setdefault(index, self.rows[index])

    def _element(self, index: int) -> Any:
        if index in self.made:
            return self.made[index]
        row = self.rows[index]
        return self.made.setdefault(index, LazyEncoding(row) if row.overflows() else _encoding(row))

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self.data,)

    def __copy__(self) -> Any:
        return list(self.data)

    copy = __copy__


class LazyEncoding:
    """Answers as an `Encoding` does, and builds it, with all its overflow windows, only if it has to."""

    def __init__(self, row: RowReader) -> None:
        self._row = row

    def _real(self) -> Any:
        return vars(self)["_built"] if "_built" in vars(self) else vars(self).setdefault("_built", _encoding(self._row))

    def __getattr__(self, name: str) -> Any:
        if "_built" not in vars(self):
            if name in _READ:
                return getattr(self._row, name)
            if name == "overflowing" and not self._row.overflows():
                return []
        if not hasattr(Encoding, name):
            raise AttributeError(f"'tokenizers.Encoding' object has no attribute {name!r}")
        return getattr(self._real(), name)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return Encoding

    def __len__(self) -> int:
        return len(vars(self).get("_built", self._row))

    def __repr__(self) -> str:
        return repr(Encoding()).replace("num_tokens=0", f"num_tokens={len(self)}")

    def __reduce__(self) -> tuple[Any, ...]:
        return Encoding, (), self._real().__getstate__()


class _Settled(Encodings):
    """The same, over the lazy encodings and overflow windows that transformers' own code has collected."""

    given: list[Any]

    def _element(self, index: int) -> Any:
        given = self.given[index]
        return given._real() if type(given) is LazyEncoding and not given._row.overflows() else given


def settle(result: BatchEncoding) -> None:
    given = result._encodings
    if type(given) is list and given and type(given[0]) is LazyEncoding:
        result._encodings = settled = _Settled.__new__(_Settled)
        settled.rows = settled.given = given  # type: ignore[assignment]


def to_tensors(result: BatchEncoding, kind: str) -> None:
    data = result.data
    if kind == "pt":
        import torch

        # Not from_numpy, whose tensors stay on the CPU and cannot be resized.
        data.update({key: torch.tensor(value) for key, value in data.items() if not isinstance(value, list)})
    if any(isinstance(value, list) for value in data.values()):
        result.convert_to_tensors(kind)


class _Readable:
    """Stands for `Encodings` during one of `BatchEncoding`'s methods that read one value from a row."""

    def __init__(self, encodings: Encodings) -> None:
        self._encodings = encodings

    def __len__(self) -> int:
        return len(self._encodings)

    def __getitem__(self, index: Any) -> Any:
        return self._encodings.readable(index)


def _wrap(name: str, convert: Callable[[Encodings], Any]) -> None:
    """On tokpool's results, that method of `BatchEncoding` runs on a copy with other encodings."""
    method = getattr(BatchEncoding, name)

    @functools.wraps(method)
    def wrapper(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        attributes = vars(self)
        if isinstance(encodings := attributes.get("_encodings"), Encodings):
            self = object.__new__(type(self))
            self.__dict__ = attributes | {"_encodings": convert(encodings)}
        return method(self, *args, **kwargs)

    setattr(BatchEncoding, name, wrapper)


# A result must be of the class itself, so a subclass cannot do this. An `Encoding` can only be built from JSON, which
# costs several times as much as encoding the text, and only a true list is pickled without naming a function.
for _name in _READ:
    if callable(vars(BatchEncoding).get(_name)):
        _wrap(_name, _Readable)
_wrap("__getstate__", list)
