"""The subclass of a model's own tokenizer class that threads can share."""

import contextlib
import functools
import importlib
import inspect
import sys
import weakref
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, ClassVar, Self

from tokenizers import Tokenizer

from tokpool import _copying, _methods, _native, _snapshot
from tokpool._call_backend import CallBackend
from tokpool._load import _blank
from tokpool._shared import WRITING, Shared
from tokpool._snapshot import Snapshot
from tokpool._stream import WindowStream

_set = object.__setattr__


class Pooled(_native.Handle):
    """The part that is the same for every class. An instance is a tokenizer, or a view of one."""

    # Slots keep these out of `__dict__`, which datasets fingerprints.
    __slots__ = ("_call_backend", "_shared")
    _call_backend: Any  # a view's private backend
    _shared: Shared | None  # None in a view
    _original: ClassVar[Any]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = _native.Handle.__new__(cls)
        for slot in Pooled.__slots__:
            _set(self, slot, None)
        return self

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        _copying.adopt(self, self._original(*args, **kwargs))

    @classmethod
    def convert_to_native_format(cls, *args: Any, **kwargs: Any) -> Any:
        # transformers builds the backend differently for a subclass.
        return cls._original.convert_to_native_format(*args, **kwargs)

    def refresh(self) -> None:
        """Take up edits made through a handle to the backend that was fetched before the last call."""
        if self._shared is not None:
            with self._writing():
                self._shared.refresh()

    def decode_stream(self, prompt_ids: Sequence[int] = (), skip_special_tokens: bool = False) -> Any:
        """An object whose `step(id_or_ids)` returns the new text, and whose `finish()` returns the rest."""
        backend = (self._view() if (reader := self._reader()) is None else reader)._call_backend
        stream = (self._plain() or _methods.unmodified(self))[1] and backend.stream(prompt_ids, skip_special_tokens)
        return stream or WindowStream(self, prompt_ids, skip_special_tokens)

    @property
    def _tokenizer(self) -> Any:
        return self._call_backend if self._shared is None else self._shared.lend()

    @_tokenizer.setter
    def _tokenizer(self, backend: Tokenizer) -> None:
        if self._shared is None:
            _set(self, "_call_backend", backend)
        elif backend is not self._shared.backend:
            self._attach(Shared(backend, _snapshot.read(backend), borrowed=False))
            self._shared.lend()

    def __setattr__(self, name: str, value: Any) -> None:
        shared = self._shared
        if shared is None:
            super().__setattr__(name, value)
        elif name in _REARMING or inspect.isdatadescriptor(getattr(type(self), name, None)) or name == "__class__":
            with shared.writing(vars(self)):
                super().__setattr__(name, value)
        else:
            with WRITING:
                super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        with self._writing():
            super().__delattr__(name)

    def __copy__(self) -> Any:
        return _copying.shallow_copy(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return _copying.deep_copy(self, memo)

    def __reduce__(self) -> tuple[Any, ...]:
        cls = type(self)
        return _blank, (cls._original if "_original" in vars(cls) else cls,), self.__getstate__()

    def __getstate__(self) -> dict[str, Any]:
        return _copying.get_state(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        _copying.set_state(self, state)

    def _attach(self, shared: Shared) -> None:
        vars(self)["_tokenizer"] = shared.backend
        _set(self, "_shared", shared)
        self._rearm(shared)

    def _peek(self) -> Any:
        """`_tokenizer` for a caller that edits it only inside a write."""
        return self._call_backend if self._shared is None else self._shared.peek()

    def _capture(self) -> tuple[Shared, Snapshot, dict[str, Any]]:
        """What a copy is made from."""
        if self._shared is None:
            shared, snapshot = self._call_backend.state()
            return shared, snapshot, vars(self).copy()
        return self._shared, *self._shared.capture(vars(self))

    def _writing(self) -> AbstractContextManager[None]:
        return contextlib.nullcontext() if self._shared is None else self._shared.writing(vars(self))

    def _view(self) -> Self:
        """A copy for one call, whose writes go nowhere."""
        shared = self._shared
        if shared is None:
            return self
        snapshot, attributes = shared.capture(vars(self))
        if self._reader() is None:
            self._rearm(shared)
        return self._viewing(attributes, CallBackend(shared, snapshot))

    def _viewing(self, attributes: dict[str, Any], backend: CallBackend) -> Self:
        view = _native.Handle.__new__(type(self))
        _set(view, "__dict__", attributes)
        _set(view, "_shared", None)
        _set(view, "_call_backend", backend)
        return view

    def _rearm(self, shared: Shared) -> None:
        """Let native code serve calls from the current snapshot, until the next change."""
        seen = shared.epoch.read(), self._class_version()
        if not shared.quiet:
            return
        snapshot, limit = shared.snapshot, vars(self).get("model_max_length")
        encodes, decodes = _methods.unmodified(self)
        native = not snapshot.foreign
        plain = native and encodes, native and decodes and "decode" not in vars(shared.backend)
        warn_above = int(min(max(limit, 0), sys.maxsize)) if isinstance(limit, int | float) else 0
        reader = self._viewing(vars(self), CallBackend(shared, snapshot))
        self._arm(snapshot.engine, reader, shared.epoch, seen, plain, warn_above)


_REARMING = _methods.STEPS - {"pad_token", "pad_token_id"} | {"model_max_length", "__dict__"}
_classes: "weakref.WeakValueDictionary[str, type[Pooled]]" = weakref.WeakValueDictionary()


def pooled_class(original: type) -> type[Pooled]:
    # Pickle finds a class by this name, through the module's `__getattr__`. A dot would mean nesting.
    key = f"{original.__module__}:{original.__qualname__}".replace(".", "/")
    cls = _classes.get(key)
    if cls is None or cls._original is not original:
        namespace = dict(_methods.wrappers(original, Pooled), _original=original, __doc__=original.__doc__)
        namespace |= {"__module__": __name__, "__qualname__": key}
        namespace["__init__"] = functools.wraps(original.__init__)(lambda *a, **k: Pooled.__init__(*a, **k))  # type: ignore[misc]
        cls = _classes[key] = type(original)(original.__name__, (Pooled, original), namespace)
    return cls


def describe(tokenizer: Any) -> dict[str, Any]:
    shared, snapshot, _ = tokenizer._capture()
    fast, reason, table, word_cache, chat_cache, chat_capacity = snapshot.engine.info()
    encodes, decodes = _methods.unmodified(tokenizer)
    return {
        "path": "python" if snapshot.foreign else "fast" if fast else "general",
        "reason": snapshot.foreign or reason,
        "native_calls": encodes and not snapshot.foreign,
        "native_decoding": decodes and table and not snapshot.foreign and "decode" not in vars(shared.backend),
        "word_cache_bytes": word_cache,
        "chat_cache_bytes": chat_cache,
        "chat_cache_capacity": chat_capacity if _native.settings()["chat_cache"] else 0,
        "batch_threads": _native.batch_threads(),
    }


def __getattr__(key: str) -> type[Pooled]:
    if ":" not in key:
        raise AttributeError(f"module {__name__!r} has no attribute {key!r}")
    module, name = key.replace("/", ".").split(":")
    if key in _classes:
        return _classes[key]
    original: Any = functools.reduce(getattr, name.split("."), importlib.import_module(module))
    return pooled_class(original)
