"""Decides where each method of a tokenizer class runs, and wraps it to run there.

A *call* runs on a view: a shallow copy with a private backend, which is thrown away afterwards.
A *look-up* writes nothing, so all of them share one view. A *write* runs on the tokenizer itself,
under the lock. The usual forms of the four hottest calls never reach Python code at all.
"""

import functools
import inspect
import re
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any

from transformers import BatchEncoding, PreTrainedTokenizerFast

from tokpool._call_backend import EmptyBatchError
from tokpool._encodings import Encodings
from tokpool._errors import reraise
from tokpool._native import Handle

Method = Callable[..., Any]

_BACKEND = {"_tokenizer", "backend_tokenizer", "set_truncation_and_padding"}
_WRITES = {"add_tokens", "add_special_tokens"}
_LOOK_UPS = {
    *("convert_tokens_to_ids", "convert_ids_to_tokens", "convert_tokens_to_string", "get_vocab", "__len__"),
    *("_convert_token_to_id_with_added_voc", "_convert_id_to_token", "num_special_tokens_to_add"),
    *("vocab_size", "added_tokens_decoder", "_added_tokens_decoder"),
}
_CHANGES = re.compile(r"_?(set|add|update|enable|disable|register|reset|load|init)_")
_CALLS = re.compile(r"(en|de)code(?!r)|tokenize(?!r)|^(__call__|pad|apply_chat_template|save_pretrained|call_boxes)$")
_READS = re.compile(r"_?(get|convert|create|save|train)_")

# What the native calls stand in for. If any of it is overridden, transformers' own code runs.
_ENCODING = (
    *("__call__", "encode", "_encode_plus", "_get_padding_truncation_strategies", "set_truncation_and_padding"),
    *("_convert_encoding", "_eventual_warn_about_too_long_sequence", "_switch_to_input_mode", "pad_token"),
    *("pad_token_id", "pad_token_type_id", "convert_tokens_to_ids", "_convert_token_to_id_with_added_voc"),
)
_DECODING = ("decode", "batch_decode", "_decode")
_BOTH = ("__getattr__", "__getattribute__")
_SETTINGS = (
    *("padding_side", "truncation_side", "model_max_length", "model_input_names", "split_special_tokens"),
    "clean_up_tokenization_spaces",
)
STEPS = frozenset({*_ENCODING, *_DECODING})


def unmodified(tokenizer: Any) -> tuple[bool, bool]:
    """Whether encoding, and whether decoding, is transformers' own from end to end."""
    cls = type(tokenizer)

    def own(name: str) -> bool:
        return _resolve(cls, name) is _resolve(PreTrainedTokenizerFast, name) and name not in vars(tokenizer)

    both = all(map(own, _BOTH)) and not any(inspect.isdatadescriptor(_resolve(cls, name)) for name in _SETTINGS)
    return both and all(map(own, _ENCODING)), both and all(map(own, _DECODING))


def _resolve(cls: type, name: str) -> Any:
    """The attribute as it would be without this module's wrappers."""
    for base in cls.__mro__:
        value = vars(base).get(name, _resolve)
        if value is not _resolve and getattr(value, "_tokpool_wrapper", None) is not value:
            return value
    return None


def wrappers(original: type, taken: type) -> Iterator[tuple[str, Any]]:
    """The attributes that a subclass of `original` needs, but for those that `taken` defines."""
    for name in sorted(set(dir(original)) - set(vars(taken))):
        member = _resolve(original, name)
        stock = member is _resolve(PreTrainedTokenizerFast, name)
        if isinstance(member, property) and member.fget and name in _LOOK_UPS:
            yield name, member.getter(_look_up(member.fget))
        elif inspect.isfunction(member) and (wrapper := _wrapper(original, name, member, stock)):
            functools.update_wrapper(wrapper, member)
            wrapper._tokpool_wrapper = wrapper  # type: ignore[attr-defined]
            yield name, wrapper


def _wrapper(original: type, name: str, function: Method, stock: bool) -> Method | None:
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        return getattr(original, name)(self, *args, **kwargs)

    uses_backend = not _BACKEND.isdisjoint(_names(inspect.unwrap(function).__code__))
    if name in _LOOK_UPS:
        return _look_up(function) if stock else _call(method)
    if name in _NATIVE:
        return _NATIVE[name](_call(method))
    if name == "save_pretrained":
        return _call(_as_the_models_class(method))
    if name == "_encode_plus":
        return _call(_accepting_empty_batch(method))
    if not _CHANGES.match(name) and (_CALLS.search(name) or (uses_backend and _READS.match(name))):
        return _call(method)
    return _write(method) if uses_backend or name in _WRITES else None


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


def _call(method: Method) -> Method:
    def on_view(self: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return method(self._view(), *args, **kwargs)
        except BaseException as error:
            reraise(error)

    return on_view


def _look_up(method: Method) -> Method:
    def on_shared_view(self: Any, *args: Any, **kwargs: Any) -> Any:
        reader = self._reader()
        try:
            return method(self._view() if reader is None else reader, *args, **kwargs)
        except BaseException as error:
            reraise(error)

    return on_shared_view


def _write(method: Method) -> Method:
    def under_lock(self: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            with self._writing():
                return method(self, *args, **kwargs)
        except BaseException as error:
            reraise(error)

    return under_lock


def _as_the_models_class(method: Method) -> Method:
    """transformers follows a class's `__module__` to find the remote code that it saves."""

    def save(self: Any, *args: Any, **kwargs: Any) -> Any:
        cls = type(self)
        if "_original" in vars(cls):
            self.__class__ = type(cls)(cls.__name__, (cls,), {"__module__": cls._original.__module__})
        return method(self, *args, **kwargs)

    return save


def _accepting_empty_batch(method: Method) -> Method:
    def encode_plus(self: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return method(self, *args, **kwargs)
        except EmptyBatchError:
            # One empty text shows which keys these arguments ask for.
            sample = {**kwargs, "text": [""], "text_pair": None, "return_tensors": None}
            sample.pop("truncation_strategy", None)
            return BatchEncoding({key: [] for key in method(self, **sample)}, [], kwargs.get("return_tensors"))

    return encode_plus


# Looking these up on the tokenizer would go through transformers' `__getattr__` hook.
_try_encode, _try_call, _try_decode = Handle._try_encode, Handle._try_call, Handle._try_decode


def _native_encode(fallback: Method) -> Method:
    def encode(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        ids = _try_encode(self, args, kwargs)
        return fallback(self, *args, **kwargs) if ids is None else ids

    return encode


def _native_decode(fallback: Method, *, batch: bool) -> Method:
    def decode(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        text = _try_decode(self, args, kwargs, batch)
        return fallback(self, *args, **kwargs) if text is None else text

    return decode


def _native_call(fallback: Method) -> Method:
    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = _try_call(self, args, kwargs)
        if result is None:
            return fallback(self, *args, **kwargs)
        data, rows, n_sequences, tensors = result
        encoding = BatchEncoding(None, Encodings.of(rows), n_sequences=n_sequences)
        encoding.data = data
        if tensors is None:
            return encoding
        if tensors == "pt":
            import torch

            data.update({key: torch.from_numpy(value) for key, value in data.items() if not isinstance(value, list)})
        lists_left = any(isinstance(value, list) for value in data.values())
        return encoding.convert_to_tensors(tensors) if lists_left else encoding

    return call


_NATIVE: dict[str, Callable[[Method], Method]] = {
    "__call__": _native_call,
    "encode": _native_encode,
    "decode": functools.partial(_native_decode, batch=False),
    "batch_decode": functools.partial(_native_decode, batch=True),
}
