"""Makes transformers' own loaders return tokpool tokenizers."""

import functools
import threading
from types import MethodType
from typing import Any, Self

from tokpool import _load

_lock = threading.RLock()
# The patches that are in force, which share one replacement of the loader.
_active: set["Patch"] = set()


class Patch:
    """In force until the end of its `with` block, or without one, for good."""

    def __enter__(self) -> Self:
        _fast_class()  # outside the lock, since under `tokpool run` the thread that imports it takes the lock
        with _lock:
            if not _active:
                _Loader.install()
            _active.add(self)
        return self

    def __exit__(self, *exception: object) -> None:
        with _lock:
            _active.discard(self)
            if not _active:
                _Loader.remove()


def patch() -> Patch:
    """Make every fast tokenizer that transformers loads from now on, in any thread, a tokpool one.

    A second call changes nothing. As a context manager it undoes itself, unless another patch is in force.
    """
    return Patch().__enter__()


def _fast_class() -> Any:
    from transformers import PreTrainedTokenizerFast

    return PreTrainedTokenizerFast


class _Loader:
    """`from_pretrained` of the base class of all fast tokenizers, in which every loader ends."""

    def __init__(self, replaced: Any) -> None:
        # transformers inherits the method, so there is one only if someone else has patched it.
        self.replaced = replaced

    @classmethod
    def install(cls) -> None:
        _fast_class().from_pretrained = cls(vars(_fast_class()).get("from_pretrained"))

    @classmethod
    def remove(cls) -> None:
        """If another patch has been put on top, this one stays beneath it and does nothing."""
        if isinstance(loader := vars(_fast_class()).get("from_pretrained"), cls):
            if loader.replaced is None:
                del _fast_class().from_pretrained
            else:
                _fast_class().from_pretrained = loader.replaced

    def __get__(self, instance: object, owner: type) -> Any:
        base = _fast_class()

        # Whoever wraps this function calls it with other classes than `owner`.
        @functools.wraps(super(base, owner).from_pretrained.__func__)  # type: ignore[misc]
        def from_pretrained(cls: type, /, *args: Any, **kwargs: Any) -> Any:
            load = super(base, cls).from_pretrained if self.replaced is None else self.replaced.__get__(None, cls)  # type: ignore[misc]
            loaded = load(*args, **kwargs)
            wanted = _active and not _load.wants_plain.get()
            return _load.take_over(loaded) if wanted else loaded

        return MethodType(from_pretrained, owner)
