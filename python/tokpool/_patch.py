"""Makes transformers' own loaders return tokpool tokenizers."""

import functools
import sys
import threading
from types import MethodType
from typing import Any, Self

from tokpool import _load
from tokpool._info import info

_lock = threading.RLock()
# The patches that are in force, which share one replacement of each loader.
_active: set["Patch"] = set()


class Patch:
    """In force until the end of its `with` block, or without one, for good."""

    def __init__(self, *, announce: bool = False) -> None:
        self.announce = announce

    def __enter__(self) -> Self:
        base = _base_class()  # outside the lock, since under `tokpool run` the thread that imports it takes the lock
        with _lock:
            if not _active:
                base.__init_subclass__ = classmethod(_on_subclass)
                for kind in base.__subclasses__():
                    _Loader.install(kind)
            _active.add(self)
        return self

    def __exit__(self, *exception: object) -> None:
        base = _base_class()
        with _lock:
            if _active == {self}:
                del base.__init_subclass__
                for kind in base.__subclasses__():
                    _Loader.remove(kind)
            _active.discard(self)


def patch() -> Patch:
    """Make every tokenizer that transformers loads from now on, in any thread, a tokpool one if it can be.

    A second call changes nothing. As a context manager it undoes itself, unless another patch is in force.
    """
    return Patch().__enter__()


def _base_class() -> Any:
    from transformers.tokenization_utils_base import PreTrainedTokenizerBase

    return PreTrainedTokenizerBase


def _on_subclass(cls: type, /, **kwargs: Any) -> None:
    """transformers defines each kind of tokenizer only when it is first used."""
    super(_base_class(), cls).__init_subclass__(**kwargs)
    if _base_class() in cls.__bases__:
        _Loader.install(cls)


class _Loader:
    """`from_pretrained` of a kind of tokenizer, such as the fast ones, in which every loader of that kind ends."""

    def __init__(self, kind: type) -> None:
        # Most kinds inherit the method, and have one only if someone else has patched it.
        self._kind, self._replaced = kind, vars(kind).get("from_pretrained")

    @classmethod
    def install(cls, kind: Any) -> None:
        if not isinstance(vars(kind).get("from_pretrained"), cls):
            kind.from_pretrained = cls(kind)

    @classmethod
    def remove(cls, kind: Any) -> None:
        """If another patch has been put on top, this one stays under it and does nothing."""
        if isinstance(loader := vars(kind).get("from_pretrained"), cls):
            if loader._replaced is None:
                del kind.from_pretrained
            else:
                kind.from_pretrained = loader._replaced

    def _inner(self, cls: type) -> Any:
        if self._replaced is None:
            return super(self._kind, cls).from_pretrained  # type: ignore[arg-type]
        return self._replaced.__get__(None, cls)

    def __get__(self, instance: object, owner: type) -> Any:
        inner = self._inner(owner)

        # Whoever wraps this function calls it with other classes than `owner`.
        @functools.wraps(getattr(inner, "__func__", inner))
        def from_pretrained(cls: type, /, *args: Any, **kwargs: Any) -> Any:
            loaded = self._inner(cls)(*args, **kwargs)
            return _served(loaded) if _active and not _load.wants_plain.get() else loaded

        return MethodType(from_pretrained, owner)


def _served(loaded: Any) -> Any:
    """A slow tokenizer is passed over without a warning, since the program did not ask for this one."""
    reason = _load.why_unsupported(loaded)
    served = _load.take_over(loaded) if not reason or getattr(loaded, "is_fast", False) else loaded
    if any(each.announce for each in _active.copy()):
        name = getattr(loaded, "name_or_path", "") or type(loaded).__name__
        line = f"passes over {name}: {reason}" if reason else f"serves {name}: {info(served)['reason']}"
        print(f"tokpool {line}", file=sys.stderr)
    return served
