"""The table of where each method of a tokenizer class runs, and of what native code stands in for.

A *call* runs on a view: a shallow copy with a private backend, which is thrown away afterwards. So does a
*look-up*. A *write* runs on the tokenizer itself, under the lock.
"""

import functools
import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from transformers import BatchEncoding, PreTrainedTokenizerBase, PreTrainedTokenizerFast

from tokpool import _chat, _native
from tokpool._native import Overrides, Place
from tokpool._view import EmptyBatchError

_TABLE = (
    (Place.CALL, "__call__ encode _encode_plus tokenize _encode_without_added_tokens pad"),
    (Place.CALL, "decode batch_decode _decode encode_message_with_chat_template"),
    (Place.CHAT, "apply_chat_template"),
    (Place.CALL, "save_pretrained _save_pretrained train_new_from_iterator"),
    (Place.LOOK_UP, "__getattr__ __len__ __repr__ get_vocab get_added_vocab get_special_tokens_mask"),
    (Place.LOOK_UP, "convert_tokens_to_ids convert_ids_to_tokens convert_tokens_to_string num_special_tokens_to_add"),
    (Place.LOOK_UP, "_convert_token_to_id_with_added_voc _convert_id_to_token"),
    (Place.LOOK_UP, "vocab vocab_size all_special_tokens all_special_ids special_tokens_map"),
    (Place.LOOK_UP, "added_tokens_decoder _added_tokens_decoder added_tokens_encoder _added_tokens_encoder"),
    (Place.WRITE, "set_truncation_and_padding update_post_processor _post_init _set_model_specific_special_tokens"),
    (Place.LASTING_WRITE, "add_tokens add_special_tokens _add_tokens __delattr__"),
    (Place.ASSIGNMENT, "__setattr__"),
)
_PLACES = {name: place for place, names in _TABLE for name in names.split()}

# Other methods, of a model's own class, are placed by their names and by whether their code mentions the backend.
_BACKEND = {"_tokenizer", "backend_tokenizer", "set_truncation_and_padding"}
_CHANGES = re.compile(r"_?(set|add|update|enable|disable|register|reset|load|init)_")
_CALLS = re.compile(r"(en|de)code(?!r)|tokenize(?!r)|^call_boxes$")
_READS = re.compile(r"_?(get|convert|create|save|train)_")

# What each native method stands in for, beside itself. If any of it is overridden, transformers' own code runs.
_TOKEN_IDS = "__getattr__ convert_tokens_to_ids _convert_token_to_id_with_added_voc unk_token_id"
_SPECIAL_IDS = f"{_TOKEN_IDS} all_special_ids all_special_tokens"
_ENCODING = f"""{_TOKEN_IDS} _encode_plus _get_padding_truncation_strategies set_truncation_and_padding
    _convert_encoding _eventual_warn_about_too_long_sequence pad_token pad_token_id pad_token_type_id
    padding_side truncation_side model_max_length model_input_names split_special_tokens"""
_DECODING = "decode _decode clean_up_tokenization clean_up_tokenization_spaces"
_STEPS = {
    "encode": _ENCODING,
    "tokenize": _ENCODING,
    "__call__": f"{_ENCODING} _switch_to_input_mode _switch_to_target_mode",
    "decode": _DECODING,
    "batch_decode": _DECODING,
    "convert_tokens_to_ids": _TOKEN_IDS,
    "_convert_token_to_id_with_added_voc": _TOKEN_IDS,
    "__getattr__": _TOKEN_IDS,
    "convert_ids_to_tokens": _SPECIAL_IDS,
    "all_special_ids": _SPECIAL_IDS,
    "vocab": "get_vocab",
    "get_added_vocab": "added_tokens_decoder",
    "added_tokens_encoder": "added_tokens_decoder",
}
_NEEDS = {
    name: frozenset({name, "__getattribute__", *_STEPS.get(name, "").split()})
    for name in (*_native.native_methods(), "apply_chat_template")
}
_BITS = {name: 1 << index for index, name in enumerate(_NEEDS)}
# Native code reads these from `__dict__`, so only a property overrides them.
_SETTINGS = {"padding_side", "truncation_side", "model_max_length", "model_input_names", "split_special_tokens"}
_SETTINGS.add("clean_up_tokenization_spaces")
_WATCHED = frozenset().union(*_NEEDS.values())
_WATCHED_METHODS = _WATCHED - _SETTINGS


class Method(_native.Dispatcher):
    """To `inspect` and to pickle, it is the function that it stands in for."""

    __name__: str
    __wrapped__: Any

    def __getattr__(self, name: str) -> Any:
        if name not in ("__code__", "__defaults__", "__kwdefaults__", "__globals__", "__annotations__"):
            raise AttributeError(f"'function' object has no attribute {name!r}")
        return getattr(self.__wrapped__, name)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return FunctionType

    def __reduce__(self) -> Any:
        return self.owner._reduce_method(self.__name__)  # type: ignore[union-attr]


def stand_ins(original: type, taken: type) -> Iterator[tuple[str, Method | property]]:
    """The attributes that a subclass of `original` needs, but for those that `taken` defines."""
    for name in sorted(set(dir(original)) - set(vars(taken))):
        member = inspect.getattr_static(original, name, None)
        if isinstance(member, property):
            if name in _PLACES and member.fset is None:
                yield name, property(Method(name, _PLACES[name], True, None), doc=member.__doc__)
        elif (place := _PLACES[name] if name in _PLACES and callable(member) else _guessed(name, member)) is not None:
            yield name, functools.update_wrapper(Method(name, place, False, _AROUND.get(name)), member)  # type: ignore[misc]


def _guessed(name: str, member: Any) -> Place | None:
    if not inspect.isfunction(member) or not inspect.isfunction(function := inspect.unwrap(member)):
        return None
    uses_backend = not _BACKEND.isdisjoint(_names(function.__code__))
    if not _CHANGES.match(name) and (_CALLS.search(name) or (uses_backend and _READS.match(name))):
        return Place.CALL
    return Place.WRITE if uses_backend else None


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


class _ClassEntry(NamedTuple):
    namespace: Mapping[str, Any]
    present: list[tuple[str, Any]]
    absent: list[str]


def overrides_of(cls: type) -> Overrides:
    """Which watched names the class does not have from transformers, and how to tell when that changes."""
    entries, overridden, undecided, guarded = [], set(), set(_WATCHED), {"__class__", "__dict__", *_WATCHED_METHODS}
    for base in cls.__mro__[:-1]:
        namespace = dict(vars(base))
        guarded |= {name for name, value in namespace.items() if inspect.isdatadescriptor(value)}
        present = [(name, namespace[name]) for name in undecided if name in namespace]
        entries.append(_ClassEntry(vars(base), present, sorted(undecided - namespace.keys())))
        for name, value in present:
            if not _stands_in(value):
                undecided.remove(name)
                if inspect.isdatadescriptor(value) if name in _SETTINGS else not _is_stock(base, name, value):
                    overridden.add(name)
    return Overrides(cls, entries, frozenset(overridden), frozenset(guarded))


def _stands_in(value: Any) -> bool:
    return type(value.fget if isinstance(value, property) else value) is Method


def _is_stock(base: type, name: str, value: Any) -> bool:
    """By where the function was defined, since the base class may itself be patched."""
    function = value.fget if isinstance(value, property) else value
    return (
        base in (PreTrainedTokenizerBase, PreTrainedTokenizerFast)
        and type(function) is FunctionType
        and function.__globals__.get("__name__") == base.__module__
        and function.__code__.co_qualname == f"{base.__qualname__}.{name}"
    )


def overridden(overrides: Overrides, attributes: Mapping[str, Any]) -> frozenset[str]:
    """With those that the instance overrides."""
    return overrides.overridden | _WATCHED_METHODS.intersection(attributes)


@functools.lru_cache(64)
def served(overridden: frozenset[str]) -> tuple[int, str]:
    """A bit for each native method that depends on none of these, and the reason to give for the others."""
    bits = sum(_BITS[name] for name, needs in _NEEDS.items() if needs.isdisjoint(overridden))
    return bits, f"the tokenizer overrides {', '.join(sorted(overridden))}"


def serves(published: _native.Published, name: str) -> bool:
    return bool(published.served & _BITS[name])


def in_own_module(cls: Any) -> type:
    """A subclass of a generated class that names the model's module as its own. Pickle cannot find it by name."""
    metaclass: Any = type(cls)
    return metaclass(cls.__name__, (cls,), {"__module__": cls._original.__module__, "_original": cls._original})  # type: ignore[no-any-return]


def _saving(save: Callable[..., Any], view: Any, /, *args: Any, **kwargs: Any) -> Any:
    """transformers follows a class's `__module__` to find the remote code that it saves."""
    if "_original" in vars(type(view)):
        view.__class__ = in_own_module(type(view))
    return save(*args, **kwargs)


def _accepting_empty_batch(encode_plus: Callable[..., Any], _view: Any, /, *args: Any, **kwargs: Any) -> Any:
    try:
        return encode_plus(*args, **kwargs)
    except EmptyBatchError:
        # One empty text shows which keys these arguments ask for.
        sample = {**kwargs, "text": [""], "text_pair": None, "return_tensors": None}
        sample.pop("truncation_strategy", None)
        return BatchEncoding({key: [] for key in encode_plus(**sample)}, [], kwargs.get("return_tensors"))


def text_without_view(tokenizer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`apply_chat_template(tokenize=False)` where it is native, else None. A view costs as much as a short chat."""
    published, template = tokenizer._published(), tokenizer.chat_template
    try:
        text = _chat.apply(tokenizer, *args, **kwargs) if serves(published, "apply_chat_template") else None
    except _chat.DeclinedError:
        return None
    # The template and the special tokens are read one after the other, and must be of one moment.
    return text if tokenizer.chat_template is template else None


def _rendering(apply_chat_template: Callable[..., Any], view: Any, /, *args: Any, **kwargs: Any) -> Any:
    published = view._published()
    try:
        if serves(published, "apply_chat_template"):
            return _chat.apply(view, *args, **kwargs)
        reason = published.hindrance
    except _chat.DeclinedError as declined:
        reason = str(declined)
    published.shared.changes.count_slow_call("apply_chat_template", reason)
    return apply_chat_template(*args, **kwargs)


_AROUND = {"apply_chat_template": _rendering, "save_pretrained": _saving, "_encode_plus": _accepting_empty_batch}
