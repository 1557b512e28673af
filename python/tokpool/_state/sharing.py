"""Who else holds a backend or a part of it, and whether two handles are to the same Rust value.

Each read of `backend.model` or `backend.normalizer` gives a new Python object around one shared pointer,
and the package offers no way to compare those. Comparing the values instead takes up to half a second.
So the pointer is read from the object. Each assumption behind that is tried on import, and where one is
untrue, every answer here is the safe one: "someone holds it", and "it may have changed".
"""

import ctypes
import sys
from collections.abc import Callable
from typing import Any

from tokpool._state.package import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

_word = ctypes.c_size_t.from_address
_WORD = ctypes.sizeof(ctypes.c_size_t)
_SAMPLES = {
    "model": models.BPE,
    "normalizer": normalizers.NFC,
    "pre_tokenizer": pre_tokenizers.Whitespace,
    "post_processor": processors.ByteLevel,
    "decoder": decoders.Fuse,
}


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


_OFFSETS = {name: _pointer_offset(name, make) for name, make in _SAMPLES.items()}


def address(name: str, step: Any) -> int | None:
    """Of the value behind a model or one of `steps`. It stays unique while any handle lives."""
    offset = _OFFSETS[name]
    return None if offset is None else _word(id(step) + offset).value


def handles(name: str, step: Any) -> int:
    """How many backends and Python objects hold that value, `step` included."""
    found = address(name, step)
    return sys.maxsize if found is None else _word(found).value


def steps(part: Any) -> list[Any]:
    """A sequence holds each of its steps by a pointer of its own, but for a decoder's."""
    if part is None:
        return []
    if type(part).__name__ != "Sequence" or isinstance(part, decoders.Decoder):
        return [part]
    # A sequence that was taken out of another is one step. Iterating over it never ends, or gives nothing.
    if isinstance(part, normalizers.Normalizer):
        return [part[index] for index in range(len(part))]
    return list(part) or ([] if part.__getstate__().endswith(b"[]}") else [part])


def _map_words(step: Any) -> bytes | None:
    """The start of a `Precompiled` value, past its two counts and its lock: where its tables are, and how long."""
    found = address("normalizer", step)
    return None if found is None else ctypes.string_at(found + 3 * _WORD, 8 * _WORD)


def _words_tell_maps_apart() -> bool:
    sequence = normalizers.Sequence([normalizers.Precompiled(b"\0\0\0\0a")])
    before = _map_words(sequence[0])
    sequence.normalize_str("")
    unchanged = _map_words(sequence[0]) == before
    sequence[0] = normalizers.Precompiled(b"\0\0\0\0b")
    return unchanged and _map_words(sequence[0]) != before


_MAPS_TOLD_APART = _words_tell_maps_apart()


def map_identity(step: Any) -> bytes | None:
    """What identifies a character map, whose JSON takes a millisecond to write. None for any other step."""
    return _map_words(step) if _MAPS_TOLD_APART and isinstance(step, normalizers.Precompiled) else None


def _count(fetch: Callable[[], Any]) -> int:
    return sys.getrefcount(fetch()) - 1


def _counts_are_exact() -> bool:
    holders = [Tokenizer(models.BPE())]
    alone = _count(lambda: holders[0])
    holders *= 2
    return (alone, _count(lambda: holders[0])) == (1, 2)


_COUNTS_ARE_EXACT = hasattr(sys, "getrefcount") and _counts_are_exact()


def has_other_references(fetch: Callable[[], Any], own: int) -> bool:
    """Whether what `fetch` gives has more than tokpool's `own` references. Fewer would prove the count wrong."""
    return not _COUNTS_ARE_EXACT or _count(fetch) != own


def doubt() -> str:
    """Which assumption is untrue here and what follows, or ""."""
    if None in _OFFSETS.values():
        return (
            "tokpool cannot tell two parts of a tokenizers backend apart here, so once a tokenizer is changed or its "
            "backend is fetched, each call reads the backend again and the tokenizers package does the work"
        )
    if not _COUNTS_ARE_EXACT:
        return (
            "this Python does not count references as tokpool expects, so once a tokenizer is changed or its backend "
            "is fetched, each call first compares the backend"
        )
    return ""
