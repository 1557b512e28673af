"""Whether two handles of the tokenizers package are to the same Rust value, and how many there are.

Each read of `backend.model` or `backend.normalizer` gives a new Python object around one shared pointer,
and the package offers no way to compare those. Comparing the values instead takes up to half a second.
So the pointer is read from the object, at an offset that is found and checked on import.
"""

import ctypes
import sys
from collections.abc import Callable
from typing import Any

from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

_word = ctypes.c_size_t.from_address
_WORD = ctypes.sizeof(ctypes.c_size_t)


def _pointer_offset(name: str, make: Callable[[], Any]) -> int | None:
    """The word that all handles to one value have in common, and that points to their number."""
    backend, other = Tokenizer(models.BPE()), make()
    handles = [make()]
    setattr(backend, name, handles[0])
    handles += [getattr(backend, name) for _ in range(3)]
    for offset in range(object.__basicsize__, type(other).__basicsize__, _WORD):
        address, *rest = (_word(id(handle) + offset).value for handle in handles)
        others = _word(id(other) + offset).value
        pointers = all(word >= 1 << 16 and word % _WORD == 0 for word in (address, others))
        if pointers and {*rest} == {address} != {others} and _word(address).value == len(handles) + 1:
            return offset
    return None


_OFFSETS = {
    name: _pointer_offset(name, make)
    for name, make in {
        "model": models.BPE,
        "normalizer": normalizers.NFC,
        "pre_tokenizer": pre_tokenizers.Whitespace,
        "post_processor": processors.ByteLevel,
        "decoder": decoders.Fuse,
    }.items()
}


def address(name: str, step: Any) -> int:
    """Of the value behind a model or one of `steps`. It stays unique while any handle lives."""
    offset = _OFFSETS[name]
    return 0 if offset is None else _word(id(step) + offset).value


def handles(name: str, step: Any) -> int:
    """How many backends and Python objects hold that value, `step` included."""
    return _word(found).value if (found := address(name, step)) else sys.maxsize


def steps(part: Any) -> list[Any]:
    """A sequence holds each of its steps by a pointer of its own, but for a decoder's."""
    if type(part).__name__ == "Sequence" and not isinstance(part, decoders.Decoder):
        return list(part)
    return [] if part is None else [part]
