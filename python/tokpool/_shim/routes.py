"""Where each method of a tokenizer class runs when native code does not serve it.

A *write* of transformers' runs under the lock. All else runs in isolation (`_isolation`), where a *call* differs from
other methods in one thing: what transformers' own code writes ends with it.
"""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

from transformers import BatchEncoding

from tokpool import _native
from tokpool._native import Attribute, Dispatcher, Route, defer_counting, plan
from tokpool._shim import derived
from tokpool._shim.chat import choosing_template
from tokpool._shim.classes import OnInstances
from tokpool._state.attributes import attributes_of
from tokpool._state.plan import ASSIGNMENTS, is_users, writes_of
from tokpool._stored import CLASSES

_TABLE = (
    (Route.CALL, "__call__ encode _encode_plus tokenize _encode_without_added_tokens pad"),
    (Route.CALL, "decode batch_decode _decode encode_message_with_chat_template"),
    (Route.CHAT, "apply_chat_template"),
    (Route.CALL, "save_pretrained _save_pretrained train_new_from_iterator"),
    (Route.CALL, "__getattr__ __len__ __repr__ get_vocab get_added_vocab get_special_tokens_mask"),
    (Route.CALL, "convert_tokens_to_ids convert_ids_to_tokens convert_tokens_to_string num_special_tokens_to_add"),
    (Route.CALL, "_convert_token_to_id_with_added_voc _convert_id_to_token"),
    (Route.CALL, "vocab vocab_size all_special_tokens all_special_ids special_tokens_map"),
    (Route.CALL, "added_tokens_decoder _added_tokens_decoder added_tokens_encoder _added_tokens_encoder"),
    (Route.ASSIGNMENT, " ".join(ASSIGNMENTS)),
)
_ROUTES = {name: route for route, names in _TABLE for name in names.split()}
# Python gives these a meaning by whether a class defines them, or calls them on half an object.
_LEFT_ALONE = ("__eq__", "__hash__", "__bool__", "__del__", "__getattribute__")


def wrappers(original: type, taken: type) -> Iterator[tuple[str, Dispatcher, Any]]:
    """The attributes that a subclass of `original` needs, but for those that `taken` defines, and what serves each."""
    routes = dict.fromkeys(writes_of(original), Route.WRITE) | _ROUTES
    for name in sorted(set(dir(original)) - {*vars(taken), *_LEFT_ALONE}):
        owner = next(base for base in original.__mro__ if name in vars(base))
        member = vars(owner)[name]
        is_property = isinstance(member, property)
        if not ((name in routes or is_users(owner)) if is_property else _is_method(member, name in routes)):
            continue
        dispatcher = Dispatcher(name, routes.get(name, Route.METHOD), is_property, _AROUND.get(name))
        if is_property:
            yield name, dispatcher, _property(dispatcher, member)
        elif _ROUTES.get(name) == Route.CHAT:
            # By this function's identity, vLLM tells whether a class renders chats itself.
            yield name, dispatcher, OnInstances(_function(dispatcher, member))
        else:
            yield name, dispatcher, _function(dispatcher, member)


def calls_of(original: type) -> frozenset[str]:
    """The qualified names that the functions of its calls can have."""
    calls = [name for name, route in _ROUTES.items() if route in (Route.CALL, Route.CHAT)]
    return frozenset(f"{base.__qualname__}.{name}" for base in original.__mro__ for name in calls)


def _is_method(member: Any, has_route: bool) -> bool:
    # The body of a generator or a coroutine runs after its call has returned, and frameworks go by its kind.
    runs_later = (inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction)
    if has_route:
        return callable(member)
    return inspect.isfunction(member) and not any(test(member) for test in runs_later)


def _function(dispatcher: Dispatcher, inherited: Any) -> Any:
    """A true function, since `mock`, `torch.compile` and others treat nothing else as a method."""
    call = dispatcher.call

    def wrapper(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return call(self, args, kwargs)

    functools.update_wrapper(wrapper, inherited)
    with contextlib.suppress(TypeError, ValueError):
        wrapper.__signature__ = inspect.signature(inherited)  # type: ignore[attr-defined]
    return _shared_by_threads(wrapper)


def _property(dispatcher: Dispatcher, inherited: property) -> property:
    get = dispatcher.get

    def wrapper(self: Any) -> Any:
        return get(self)

    return property(_shared_by_threads(wrapper), inherited.fset, inherited.fdel, inherited.__doc__)


def _shared_by_threads(wrapper: Any) -> Any:
    [cell] = wrapper.__closure__
    for each in (wrapper, cell, cell.cell_contents):
        defer_counting(each)
    return wrapper


def in_own_module(cls: Any) -> type:
    """A subclass of a generated class that names the model's module as its own. Pickle cannot find it by name."""
    metaclass: Any = type(cls)
    namespace = {"__module__": cls._tokpool_original.__module__, "_tokpool_original": cls._tokpool_original}
    subclass: type = metaclass(cls.__name__, (cls,), namespace)
    return subclass


def _saving(save: Callable[..., Any], tokenizer: Any, /, *args: Any, **kwargs: Any) -> Any:
    """transformers follows a class's `__module__` to find the remote code that it saves."""
    if tokenizer._auto_class is not None and type(tokenizer).__module__ == CLASSES:
        tokenizer.__class__ = in_own_module(type(tokenizer))
    return save(*args, **kwargs)


def _finding_attribute(inherited: Callable[[str], Any], tokenizer: Any, /, key: str) -> Any:
    """A method's new attribute may have no descriptor yet. transformers takes one that has no value for the value."""
    isolation = _native.isolation(tokenizer)
    attributes = isolation.attributes.values if isolation else attributes_of(tokenizer)
    if key in attributes:
        return attributes[key]
    if key in attributes.get(derived.KEY, ()):
        return attributes[derived.KEY][key].value()
    if type(found := inherited(key)) is Attribute:
        raise AttributeError(f"{type(tokenizer).__name__} has no attribute {key}")
    return found


def _accepting_empty_batch(encode_plus: Callable[..., Any], _tokenizer: Any, /, *args: Any, **kwargs: Any) -> Any:
    try:
        return encode_plus(*args, **kwargs)
    except IndexError:
        text = args[0] if args else kwargs.get("text")
        if not isinstance(text, list | tuple) or text:
            raise
        # One empty text shows which keys these arguments ask for.
        sample = {**kwargs, "text": [""], "text_pair": None, "return_tensors": None}
        sample.pop("truncation_strategy", None)
        return BatchEncoding({key: [] for key in encode_plus(**sample)}, [], kwargs.get("return_tensors"))


def _decoding_a_plain_list(decode: Callable[..., Any], tokenizer: Any, /, *args: Any, **kwargs: Any) -> Any:
    """transformers looks at each id to see whether they are a batch, which takes longer than decoding them."""
    is_long = len(args) == 1 and type(args[0]) is list and len(args[0]) > 16 and "token_ids" not in kwargs
    if is_long and set(map(type, args[0])) == {int} and not plan(tokenizer).code_check.why_unknown("unbatching"):
        return tokenizer._decode(token_ids=args[0].copy(), **{"skip_special_tokens": False} | kwargs)
    return decode(*args, **kwargs)


_AROUND = {
    "decode": _decoding_a_plain_list,
    "__getattr__": _finding_attribute,
    "get_chat_template": choosing_template,
    "save_pretrained": _saving,
    "_encode_plus": _accepting_empty_batch,
}
