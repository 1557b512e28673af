"""The subclass of a model's own tokenizer class that threads can share."""

import copy
import functools
import inspect
import pkgutil
import weakref
from typing import Any, ClassVar, Self, SupportsIndex

from transformers import BatchEncoding, PreTrainedTokenizerFast

from tokpool import _native
from tokpool._extras.methods import Extras
from tokpool._isolation.calls import users_frame
from tokpool._isolation.isolation import Isolation
from tokpool._shim import chat, copying, encodings, interface, routes
from tokpool._shim.call_backend import call_backend
from tokpool._shim.classes import overrides
from tokpool._state import plan as plans
from tokpool._state.attributes import DICT, attributes_of, declare
from tokpool._state.package import Tokenizer
from tokpool._state.parts import ABSENT
from tokpool._state.shared import SharedBackend
from tokpool._stored import CLASSES, stored

_set = object.__setattr__
_CLASS = vars(object)["__class__"]


class Pooled(_native.Handle):
    """The part that is the same for every class."""

    # A slot keeps it out of `__dict__`, which datasets fingerprints. The prefix keeps it from a subclass's names.
    __slots__ = ("_tokpool_shared",)
    _tokpool_original: ClassVar[Any]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = _native.Handle.__new__(cls)
        _set(self, "_tokpool_shared", None)
        return self

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        copying.adopt(self, self._tokpool_original(*args, **kwargs))

    @classmethod
    def convert_to_native_format(cls, *args: Any, **kwargs: Any) -> Any:
        # transformers builds the backend differently for a subclass.
        return cls._tokpool_original.convert_to_native_format(*args, **kwargs)

    @property
    def __class__(self) -> Any:
        return type(self)

    @__class__.setter
    def __class__(self, cls: type) -> None:
        is_plain = isinstance(cls, type) and issubclass(cls, PreTrainedTokenizerFast) and not issubclass(cls, Pooled)
        _CLASS.__set__(self, pooled_class(cls) if is_plain else cls)

    @property
    def __dict__(self) -> dict[str, Any]:
        """It holds the backend, so this hands that out."""
        attributes = attributes_of(self)  # counted as held before the version moves
        isolation: Isolation | None = _native.isolation(self)
        if isolation is not None:
            attributes = isolation.attributes.values
            if users_frame(self) is None:
                return attributes
            isolation.may_hold_backend = isolation.attributes.may_be_written = True
        if not _native.is_writing(self) and (shared := plans.shared_of(self)):
            shared.hand_out()
        return attributes

    @__dict__.setter
    def __dict__(self, attributes: dict[str, Any]) -> None:
        if isolation := _native.isolation(self):
            for name, value in (dict.fromkeys(isolation.attributes.values, ABSENT) | attributes).items():
                isolation.attributes.put(name, value)
        else:
            _native.write(self, DICT.__set__, self, attributes)

    @property
    def _tokenizer(self) -> Any:
        if isolation := _native.isolation(self):
            return isolation.expose() if users_frame(self) else call_backend(isolation)
        if "_tokenizer" not in attributes_of(self):
            return None
        shared = plans.shared_of(self)
        if shared is None or shared.kept or shared.backend is not attributes_of(self)["_tokenizer"]:
            shared = _native.plan(self).shared
        return shared.backend if _native.is_writing(self) else shared.hand_out()

    @_tokenizer.setter
    def _tokenizer(self, backend: Tokenizer) -> None:
        if isolation := _native.isolation(self):
            isolation.store("_tokenizer", isolation.common_plan.shared.other(backend).backend)
        else:
            _native.write(self, plans.attach, self, SharedBackend.of(backend))

    def __copy__(self) -> Any:
        return copying.shallow_copy(blank(type(self)), self, _has_users_hook(type(self), "__copy__"))

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        if _pickles_itself(type(self)) or _has_users_hook(type(self), "__deepcopy__"):
            return from_plain(copy.deepcopy(copying.plain_copy(self), memo))
        return copying.deep_copy(blank(type(self)), self, memo)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return self.__reduce__()

    def __reduce__(self) -> tuple[Any, ...]:
        cls = type(self)
        if _pickles_itself(cls):
            return from_plain, (copying.plain_copy(self),)
        return blank, (cls._tokpool_original if "_tokpool_original" in vars(cls) else cls,), self.__getstate__()

    def __getstate__(self) -> dict[str, Any]:
        return copying.get_state(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        copying.set_state(self, state)


def _has_users_hook(cls: type[Pooled], hook: str) -> bool:
    users = filter(plans.is_users, cls._tokpool_original.__mro__)
    return any(name in vars(base) for base in users for name in (hook, "__getstate__", "__setstate__"))


def _pickles_itself(cls: type[Pooled]) -> bool:
    return overrides(vars(cls).get("_tokpool_original", object), "__reduce__", "__reduce_ex__")


@stored
def blank(cls: type) -> Any:
    """An empty tokenizer of this class, or of tokpool's subclass of it."""
    return Pooled.__new__(cls if issubclass(cls, Pooled) else pooled_class(cls))


@stored
def from_plain(restored: Any) -> Any:
    """What a class's own `__reduce__` has restored, which may be an object that others use too."""
    if isinstance(restored, Pooled) or not isinstance(getattr(restored, "_tokenizer", None), Tokenizer):
        return restored
    return copying.deep_copy_of_plain(blank(type(restored)), restored)


@stored
def method_of(original: type, name: str) -> Any:
    return getattr(pooled_class(original), name)


@stored
def dispatcher_of(original: type, name: str) -> Any:
    return vars(pooled_class(original))["_tokpool_dispatchers"][name]


classes: "weakref.WeakValueDictionary[str, type[Pooled]]" = weakref.WeakValueDictionary()


def _constructor(original: Any) -> Any:
    @functools.wraps(original.__init__)
    def __init__(self: Pooled, /, *args: Any, **kwargs: Any) -> None:
        Pooled.__init__(self, *args, **kwargs)

    __init__.__signature__ = inspect.signature(original.__init__)  # type: ignore[attr-defined]
    return __init__


def class_named(key: str) -> type[Pooled]:
    return classes.get(key) or pooled_class(pkgutil.resolve_name(key.replace("/", ".")))


def pooled_class(original: type) -> type[Pooled]:
    # Pickle finds the class itself by this name. A dot would mean nesting.
    key = f"{original.__module__}:{original.__qualname__}".replace(".", "/")
    cls = classes.get(key)
    if cls is None or cls._tokpool_original is not original:
        wrappers = list(routes.wrappers(original, Pooled))
        namespace = {name: attribute for name, _, attribute in wrappers}
        namespace |= {"_tokpool_original": original, "__module__": CLASSES, "__qualname__": key}
        namespace["_tokpool_dispatchers"] = {name: dispatcher for name, dispatcher, _ in wrappers}
        namespace["__doc__"], namespace["__dict__"] = original.__doc__, vars(Pooled)["__dict__"]
        namespace["_tokpool_calls"] = routes.calls_of(original)
        namespace["__init__"] = _constructor(original)
        cls = type(original)(original.__name__, (Pooled, interface.Tokenizer, original, Extras), namespace)
        for _, dispatcher, _ in wrappers:
            dispatcher.belong_to(cls)
        # A method may hide a default of its class, or a cached property, by writing to its `__dict__`.
        declare(cls, [name for base in filter(plans.is_users, original.__mro__) for name in vars(base)])
        classes[key] = cls
        # Pickle finds a function by its name. Those of other classes are left to libraries that pickle them whole.
        if original.__module__ != "__main__" and "<locals>" not in key:
            for name, _, function in wrappers:
                if inspect.isfunction(function):
                    function.__module__, function.__qualname__ = cls.__module__, f"{key}.{name}"
    return cls


# All that native code calls in this package. `rust/python/dispatch/shim.rs` says what each is for.
_native.connect(
    {
        "get_attributes": DICT.__get__,
        "read_plan": plans.read_plan,
        "compare": plans.compare,
        "added_tokens_of": SharedBackend.added_tokens_of,
        "apply_chat_template": chat.natively,
        "reduce_dispatcher": lambda cls, name: (dispatcher_of, (cls._tokpool_original, name)),
        "isolation": Isolation,
        "assign": Isolation.assign,
        "store": Isolation.store,
        "private_plan": Isolation.plan,
        "begin_call": Isolation.begin_call,
        "end_call": Isolation.end_call,
        "finish": Isolation.finish,
        "batch_encoding": BatchEncoding,
        "encodings": encodings.Encodings,
        "to_tensors": encodings.to_tensors,
        "settle_encodings": encodings.settle,
    }
)
