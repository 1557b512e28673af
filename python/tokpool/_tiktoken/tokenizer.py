"""The subclass of such a tokenizer's own class."""

import copy
import functools
import logging
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, NoReturn, SupportsIndex

from transformers import BatchEncoding

from tokpool import _native
from tokpool._extras.chats.tokens import spelled
from tokpool._extras.methods import Extras
from tokpool._fingerprints.graph import look_for_edited_functions
from tokpool._shim import chat, interface
from tokpool._shim.classes import OnInstances, deep_copies, forward, overrides, plain_with
from tokpool._stored import stored
from tokpool._templates import hook, sanitizing
from tokpool._templates.template import DeclinedError
from tokpool._tiktoken import core, mistral, shortcuts
from tokpool._tiktoken.shortcuts import RUNS, why_unknown

logger = logging.getLogger("tokpool")

_COPYING = ("__deepcopy__", "__reduce_ex__", "__reduce__", "__getstate__", "__setstate__")
_NO_OPTIONS = {"padding": False, "truncation": False, "max_length": None, "return_tensors": None}
_COLUMNS = ["input_ids", "attention_mask"]


class OverTiktoken(interface.Tokenizer):
    """The part that is the same for every class."""

    __slots__ = ("_tokpool_encodings", "_tokpool_kept", "_tokpool_reason", "_tokpool_tables")
    _tokpool_original: ClassVar[Any]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        _adopt_into(self, self._tokpool_original(*args, **kwargs))

    def __copy__(self) -> Any:
        return _fill(_native.Handle.__new__(type(self)), vars(self))

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        new = memo[id(self)] = _native.Handle.__new__(type(self))
        if overrides(self._tokpool_original, *_COPYING):
            return _adopt_into(new, copy.deepcopy(plain_with(self._tokpool_original, vars(self)), memo))
        return _fill(new, _copied_attributes(self, memo))

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        if "_tokpool_original" not in vars(type(self)) and type(self).__reduce__ is not object.__reduce__:
            return self.__reduce__()
        return blank, (self._tokpool_original,), (plain_with(self._tokpool_original, vars(self)),), None, None, restore

    def _encode_plus(self, *args: Any, **kwargs: Any) -> Any:
        direct = None if kwargs.get("sanitize_control_tokens") else _direct(self)
        inherited = super()._encode_plus
        return inherited(*args, **kwargs) if direct is None else inherited.__func__(direct, *args, **kwargs)

    def get_chat_template(self, *args: Any, **kwargs: Any) -> Any:
        return hook.marked(hook.plain(super().get_chat_template(*args, **kwargs)))


class TiktokenExtras(Extras):
    __slots__ = ()

    def refresh(self) -> None:
        _fill(self, {})

    def decode_stream(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError("decode_stream does not work for a tokenizer that runs on tiktoken")

    def token_bytes(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError("token_bytes does not work for a tokenizer that runs on tiktoken")

    def _tokpool_memo(self: Any) -> dict[Any, Any]:
        memo: dict[Any, Any] = self._tokpool_kept.setdefault(len(vars(self).get("_added_tokens_decoder", ())), {})
        return memo

    def _tokpool_added_tokens(self: Any) -> tuple[str, ...]:
        return tuple(self.all_special_tokens) if mistral.is_its(self) else Extras._tokpool_added_tokens(self)

    def _tokpool_spelling(self: Any, ids: list[int]) -> dict[int, bytes]:
        known: dict[int, bytes] = self._tokpool_memo().setdefault("spelling", {})
        for id in set(ids).difference(known):
            text = self.decode([id])
            # Only tiktoken gives a part of a character.
            shift = mistral.shift(self) if mistral.is_its(self) else 0
            known[id] = (
                self._tokpool_encodings[0].decode_single_token_bytes(id - shift) if "\ufffd" in text else text.encode()
            )
        return known

    def _tokpool_chats(self: Any, chats: list[Any], options: dict[str, Any]) -> list[list[int]]:
        if mistral.is_its(self):
            return [mistral.encode_chat(self, messages, options) for messages in chats]
        return Extras._tokpool_chats(self, chats, options)

    def _tokpool_chat_text(self: Any, messages: list[Any], options: dict[str, Any]) -> str:
        if mistral.is_its(self):
            return spelled(self, mistral.encode_chat(self, messages, options))
        return Extras._tokpool_chat_text(self, messages, options)


def _direct(tokenizer: Any) -> shortcuts.Direct | None:
    if why_unknown("round trip", tokenizer):
        return None
    tables = tokenizer._tokpool_tables
    if tables is None or not tables.describes(tokenizer):
        object.__setattr__(tokenizer, "_tokpool_tables", tables := shortcuts.Tables(tokenizer))
    return shortcuts.Direct(tokenizer, tables) if tables.ids_return else None


def _bare_call(tokenizer: Any, text: str, add_special_tokens: Any = True, **options: Any) -> BatchEncoding | None:
    """`tokenizer(text)`, where transformers' handling of the options would take longer than the engine."""
    is_mistral = mistral.is_its(tokenizer)
    if options.get("sanitize_control_tokens") is False and not is_mistral:
        del options["sanitize_control_tokens"]
    is_bare = all(name in _NO_OPTIONS and value is _NO_OPTIONS[name] for name, value in options.items())
    is_bare = is_bare and not tokenizer.split_special_tokens and not vars(tokenizer).get("sanitize_control_tokens")
    if not is_bare or tokenizer.model_input_names != _COLUMNS or why_unknown("bare call", tokenizer):
        return None
    if is_mistral:
        ids = tokenizer._text_to_ids(text, False)
    elif (direct := _direct(tokenizer)) is not None:
        ids = direct.convert_tokens_to_ids(direct.tokenize(text))
    else:
        return None
    if add_special_tokens:
        ids = tokenizer.build_inputs_with_special_tokens(ids, None)
    tokenizer._eventual_warn_about_too_long_sequence(ids, None, True)
    return BatchEncoding({"input_ids": ids, "attention_mask": [1] * len(ids)})


def adopt(plain: Any) -> Any:
    """Takes over a plain tokenizer that nobody else holds."""
    return _adopt_into(blank(type(plain)), plain)


def _adopt_into(tokenizer: Any, plain: Any) -> Any:
    _fill(tokenizer, vars(plain))
    forward(plain, tokenizer)
    return tokenizer


def copy_of(plain: Any) -> Any:
    new = blank(type(plain))
    return _fill(new, _copied_attributes(plain, {id(plain): new}))


@stored
def blank(original: Any) -> Any:
    return _native.Handle.__new__(_class_for(original))


@stored
def restore(tokenizer: Any, state: tuple[Any]) -> None:
    """A class with a `__reduce__` of its own may restore an object that others use too."""
    [plain] = state
    if overrides(type(plain), "__reduce__", "__reduce_ex__"):
        _fill(tokenizer, _copied_attributes(plain, {id(plain): tokenizer}))
    else:
        _adopt_into(tokenizer, plain)


def serve(holder: Any) -> tuple[list[Any], str]:
    """Puts the engine in each `Encoding` that it holds. Returns those, and why tiktoken keeps any work."""
    paths = core.paths(holder)
    reasons = [core.install(path[-1]) for path in paths]
    for *_, nearest, encoding in paths:
        if getattr(nearest, "_model", None) is encoding and not why_unknown("encode", nearest):
            nearest.encode = shortcuts.Shifted(nearest)
    return [path[-1] for path in paths], max(reasons, default="")


def _fill(tokenizer: Any, attributes: Mapping[str, Any]) -> Any:
    look_for_edited_functions()
    vars(tokenizer).update(attributes)
    encodings, reason = serve(tokenizer)
    slots: dict[str, Any] = {"encodings": encodings, "reason": reason, "tables": None, "kept": {}}
    for slot, value in slots.items():
        object.__setattr__(tokenizer, f"_tokpool_{slot}", value)
    if reason:
        _warn(type(tokenizer).__name__, reason)
    return tokenizer


@functools.cache
def _warn(name: str, reason: str) -> None:
    logger.warning("%s is not on tokpool's fast path, because %s. Its results are the same.", name, reason)


def _copied_attributes(tokenizer: Any, memo: dict[int, Any]) -> dict[str, Any]:
    """Each `Encoding` must be the copy's own, whatever else lies on the way to it. Its large tables never change."""
    paths = core.paths(tokenizer)
    holders = {id(holder): holder for path in paths for holder in path[1:-1]}
    memo |= {key: object.__new__(type(holder)) for key, holder in holders.items()}
    memo |= {id(encoding): plain_with(type(encoding), vars(encoding)) for *_, encoding in paths}
    for key, holder in holders.items():
        vars(memo[key]).update(deep_copies(vars(holder), memo))
    return deep_copies(vars(tokenizer), memo)


@functools.lru_cache(64)
def _class_for(original: Any) -> Any:
    # transformers follows `__module__` to find the remote code that it saves.
    namespace = {"_tokpool_original": original, "__module__": original.__module__, "__doc__": original.__doc__}

    def split_runs(self: Any, *args: Any, **kwargs: Any) -> Iterator[str]:
        text, longest = args if len(args) == 2 and not kwargs else (None, None)
        if type(text) is str and type(longest) is int and text and longest > 0:
            is_whole = len(text) <= longest or not _native.may_have_run(text, longest)
            if is_whole and not why_unknown("runs", self):
                return iter((text,))
        return getattr(super(cls, self), RUNS)(*args, **kwargs)  # type: ignore[no-any-return]

    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        is_one_text = len(args) == 1 and type(args[0]) is str and kwargs.keys().isdisjoint(("text", "tokenizer"))
        result = _bare_call(self, *args, **kwargs) if is_one_text else None
        return super(cls, self).__call__(*args, **kwargs) if result is None else result

    def apply_chat_template(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        def why_not(name: str) -> str | None:
            return "it runs on tiktoken" if name == "sanitizing" else why_unknown(name, self)

        sanitizing.refuse_if_ignored(self, kwargs)
        try:
            return chat.known(self, why_not, *args, **kwargs)
        except DeclinedError:
            return super(cls, self).apply_chat_template(*args, **kwargs)

    for name, function in (("__call__", call), ("apply_chat_template", apply_chat_template)):
        namespace[name] = OnInstances(functools.wraps(getattr(original, name))(function))
    if hasattr(original, RUNS):
        namespace[RUNS] = OnInstances(split_runs)
    cls = type(original)(original.__name__, (OverTiktoken, original, TiktokenExtras), namespace)
    return cls


def describe(tokenizer: Any) -> dict[str, Any]:
    cores = [each._core_bpe for each in tokenizer._tokpool_encodings if isinstance(each._core_bpe, core.Core)]
    found = {
        "native_calls": False,
        "native_decoding": False,
        "slow_calls": {},
        "batch_threads": 1,
    }
    found |= {"texts_encoded": 0, "tokens_encoded": 0, "tokens_decoded": 0}
    if tokenizer._tokpool_reason or not cores:
        return found | {"path": "tiktoken", "reason": tokenizer._tokpool_reason}
    engine = cores[0].engine.info()
    return found | engine | cores[0].counts.totals() | {"reason": f"{engine['reason']}, in tiktoken's place"}


def not_native(tokenizer: Any) -> list[str]:
    found = ["the class's own code runs around the engine, and tiktoken decodes"]
    reasons = [why_unknown(name, tokenizer) for name in ("round trip", "runs") if hasattr(tokenizer, RUNS)]
    return found + [f"it has no shortcut through that code, because {reason}" for reason in reasons if reason]
