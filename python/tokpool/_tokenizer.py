"""The subclass of a model's own tokenizer class that threads can share."""

import copy
import functools
import weakref
from typing import Any, ClassVar, Self, SupportsIndex

from tokenizers import Tokenizer

from tokpool import _copying, _methods, _native, _types
from tokpool._extras import Extras
from tokpool._native import Published
from tokpool._state import Shared
from tokpool._view import CallBackend

_set = object.__setattr__


class Pooled(_native.Handle):
    """The part that is the same for every class. An instance is a tokenizer, or a view of one."""

    # Slots keep these out of `__dict__`, which datasets fingerprints.
    __slots__ = ("_call_backend", "_shared")
    _call_backend: Any  # of a view, once it is asked for
    _shared: Shared | None  # of a tokenizer, once it has a backend
    _original: ClassVar[Any]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = _native.Handle.__new__(cls)
        _set(self, "_shared", None)
        return self

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        _copying.adopt(self, self._original(*args, **kwargs))

    @classmethod
    def convert_to_native_format(cls, *args: Any, **kwargs: Any) -> Any:
        # transformers builds the backend differently for a subclass.
        return cls._original.convert_to_native_format(*args, **kwargs)

    @property
    def _tokenizer(self) -> Any:
        if (view := self._enter_view()) is not None:
            if view._call_backend is None:
                published = view._published()
                _set(view, "_call_backend", CallBackend(published.shared, published.reading))
            return view._call_backend
        if (shared := self._shared) is None:
            return None
        return shared.touch() if self._is_writing() else shared.hand_out()

    @_tokenizer.setter
    def _tokenizer(self, backend: Tokenizer) -> None:
        if (view := self._enter_view()) is not None:
            _set(view, "_call_backend", backend)
        else:
            self._attach(Shared.of(backend))

    def _backend_to_read(self) -> Any:
        """`_tokenizer`, for a caller that edits it only inside a write."""
        if self._shared is None or self._is_writing() or self._enter_view() is not None:
            return vars(Pooled)["_tokenizer"].fget(self)
        return self._shared.backend

    def _attach(self, shared: Shared) -> None:
        def replace() -> None:
            if self._shared is not None:
                self._shared.tokenizers.pop(id(self), None)
            _set(self, "_shared", shared)
            vars(self)["_tokenizer"] = shared.backend
            shared.tokenizers[id(self)] = self
            shared.changes.note_fetch()  # a count of references that is under way has missed this one

        self._write(replace)

    def _read_state(self, earlier: Published | None) -> Published:
        """Native code calls this under the lock, and publishes the result."""
        assert self._shared is not None
        reading = self._shared.read()
        if earlier is not None and earlier.overrides.hold(self):
            overrides = earlier.overrides
        else:
            overrides = _methods.overrides_of(type(self))
        overridden = _methods.overridden(overrides, vars(self))
        served = _methods.served(overridden | {"decode"} if reading.decode_patch else overridden)
        self._shared.warn_if_slow(reading, vars(self).get("name_or_path") or type(self).__name__)
        return Published(self._shared, reading, overrides, *((0, reading.foreign) if reading.foreign else served))

    def __copy__(self) -> Any:
        return _copying.shallow_copy(blank(type(self)), self)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        if _pickles_itself(type(self)):
            return from_plain(copy.deepcopy(_copying.plain_copy(self), memo))
        return _copying.deep_copy(blank(type(self)), self, memo)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return self.__reduce__()

    def __reduce__(self) -> tuple[Any, ...]:
        cls = type(self)
        if _pickles_itself(cls):
            return from_plain, (_copying.plain_copy(self),)
        return blank, (cls._original if "_original" in vars(cls) else cls,), self.__getstate__()

    def __getstate__(self) -> dict[str, Any]:
        return _copying.get_state(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        _copying.set_state(self, state)

    @classmethod
    def _reduce_method(cls, name: str) -> tuple[Any, ...]:
        return method_of, (cls._original, name)


def _pickles_itself(cls: type[Pooled]) -> bool:
    original = vars(cls).get("_original", object)
    return original.__reduce__ is not object.__reduce__ or original.__reduce_ex__ is not object.__reduce_ex__


# Pickles name the next three functions.


def blank(cls: type) -> Any:
    """An empty tokenizer of this class, or of tokpool's subclass of it."""
    return Pooled.__new__(cls if issubclass(cls, Pooled) else pooled_class(cls))


def from_plain(restored: Any) -> Any:
    """What a class's own `__reduce__` has restored, which may be an object that others use too."""
    if isinstance(restored, Pooled) or not isinstance(getattr(restored, "_tokenizer", None), Tokenizer):
        return restored
    return _copying.deep_copy_of_plain(blank(type(restored)), restored)


def method_of(original: type, name: str) -> Any:
    return getattr(pooled_class(original), name)


classes: "weakref.WeakValueDictionary[str, type[Pooled]]" = weakref.WeakValueDictionary()


def pooled_class(original: type) -> type[Pooled]:
    # Pickle finds the class itself by this name, through `tokpool._subclass`. A dot would mean nesting.
    key = f"{original.__module__}:{original.__qualname__}".replace(".", "/")
    cls = classes.get(key)
    if cls is None or cls._original is not original:
        methods = dict(_methods.stand_ins(original, Pooled))
        namespace = methods | {"_original": original, "__module__": "tokpool._subclass", "__qualname__": key}
        namespace["__doc__"] = original.__doc__
        namespace["__init__"] = functools.wraps(original.__init__)(lambda *a, **k: Pooled.__init__(*a, **k))  # type: ignore[misc]
        cls = type(original)(original.__name__, (Pooled, _types.Tokenizer, original, Extras), namespace)
        for method in methods.values():
            (method.fget if isinstance(method, property) else method).owner = cls  # type: ignore[union-attr]
        classes[key] = cls
    return cls


def describe(tokenizer: Any) -> dict[str, Any]:
    published = tokenizer._published()
    found: dict[str, Any] = published.reading.engine.info()
    if foreign := published.reading.foreign:
        found |= {"path": "python", "reason": foreign}
    return found | {
        "native_calls": _methods.serves(published, "__call__") and _methods.serves(published, "encode"),
        "native_decoding": found["native_decoding"] and _methods.serves(published, "batch_decode"),
        "chat_cache_capacity": found["chat_cache_capacity"] if _native.settings()["chat_cache"] else 0,
        "slow_calls": published.shared.changes.slow_calls(),
        "batch_threads": _native.batch_threads(),
    }
