"""The subclass of such a tokenizer's own class."""

import functools
import logging
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, NoReturn, SupportsIndex

from tokpool import _native, _types
from tokpool._chat import beneath
from tokpool._classes import OnInstances, deep_or_same
from tokpool._extras import Extras
from tokpool._ranks import core, shortcuts
from tokpool._ranks.shortcuts import ROUND_TRIP, RUNS

logger = logging.getLogger("tokpool")

# A container of more items is a vocabulary, whose items need no copies.
_LARGE = 1000


class Ranked(_types.Tokenizer):
    """The part that is the same for every class."""

    __slots__ = ("_tokpool_encodings", "_tokpool_reason", "_tokpool_tables")
    _tokpool_original: ClassVar[Any]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        _fill(self, vars(self._tokpool_original(*args, **kwargs)))

    def __copy__(self) -> Any:
        return _fill(_native.Handle.__new__(type(self)), vars(self))

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return _fill(new := _native.Handle.__new__(type(self)), _copied_attributes(self, memo | {id(self): new}))

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        if "_tokpool_original" not in vars(type(self)) and type(self).__reduce__ is not object.__reduce__:
            return self.__reduce__()
        plain = object.__new__(self._tokpool_original)
        vars(plain).update(vars(self))
        return adopt, (plain,)

    def _encode_plus(self, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("sanitize_control_tokens") or shortcuts.unknown(self, ROUND_TRIP):
            return super()._encode_plus(*args, **kwargs)
        tables = self._tokpool_tables
        if tables is None or not tables.describes(self):
            object.__setattr__(self, "_tokpool_tables", tables := shortcuts.Tables(self))
        inherited = super()._encode_plus.__func__
        return inherited(shortcuts.Direct(self, tables) if tables.ids_return else self, *args, **kwargs)

    def get_chat_template(self, *args: Any, **kwargs: Any) -> Any:
        return beneath.marked(beneath.plain(super().get_chat_template(*args, **kwargs)))


class RankedExtras(Extras):
    __slots__ = ()

    def refresh(self) -> None:
        _fill(self, {})

    def decode_stream(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError("decode_stream does not work for a tokenizer that runs on tiktoken")

    def token_bytes(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError("token_bytes does not work for a tokenizer that runs on tiktoken")


def adopt(plain: Any) -> Any:
    """Takes over a plain tokenizer that nobody else holds. Pickles name this function."""
    return _fill(_blank(type(plain)), vars(plain))


def copy_of(plain: Any) -> Any:
    new = _blank(type(plain))
    return _fill(new, _copied_attributes(plain, {id(plain): new}))


def _blank(original: Any) -> Any:
    return _native.Handle.__new__(_class_for(original))


def serve(holder: Any) -> tuple[list[Any], str]:
    """Puts the engine in each `Encoding` that it holds. Returns those, and why tiktoken keeps any work."""
    paths = core.paths(holder)
    reasons = [core.install(path[-1]) for path in paths]
    for *_, nearest, encoding in paths:
        if getattr(nearest, "_model", None) is encoding and not shortcuts.known(type(nearest), ("encode",)).unknown:
            nearest.encode = shortcuts.Shifted(nearest)
    return [path[-1] for path in paths], max(reasons, default="")


def _fill(tokenizer: Any, attributes: Mapping[str, Any]) -> Any:
    vars(tokenizer).update(attributes)
    encodings, reason = serve(tokenizer)
    for slot, value in {"encodings": encodings, "reason": reason, "tables": None}.items():
        object.__setattr__(tokenizer, f"_tokpool_{slot}", value)
    if reason:
        _warn(type(tokenizer).__name__, reason)
    return tokenizer


@functools.cache
def _warn(name: str, reason: str) -> None:
    logger.warning("%s is not on tokpool's fast path, because %s. Its results are the same.", name, reason)


def _copied_attributes(tokenizer: Any, memo: dict[int, Any]) -> dict[str, Any]:
    """What leads to an `Encoding` is copied without what else it holds, which is large and never changes."""
    on_the_way = {id(each): each for path in core.paths(tokenizer) for each in path[1:]}
    memo |= {key: object.__new__(type(each)) for key, each in on_the_way.items()}
    for key, each in on_the_way.items():
        vars(memo[key]).update({name: memo.get(id(value), value) for name, value in vars(each).items()})

    def copied(value: Any) -> Any:
        return value.copy() if isinstance(value, dict | list) and len(value) > _LARGE else deep_or_same(value, memo)

    return {name: copied(value) for name, value in vars(tokenizer).items()}


@functools.lru_cache(64)
def _class_for(original: Any) -> Any:
    # transformers follows `__module__` to find the remote code that it saves.
    namespace = {"_tokpool_original": original, "__module__": original.__module__, "__doc__": original.__doc__}

    def split_runs(self: Any, *args: Any, **kwargs: Any) -> Iterator[str]:
        is_usual = not kwargs and list(map(type, args)) == [str, int] and args[0] and args[1] > 0
        if is_usual and not shortcuts.known(original, (RUNS,)).unknown and not _native.may_have_run(*args):
            return iter(args[:1])
        return getattr(super(cls, self), RUNS)(*args, **kwargs)  # type: ignore[no-any-return]

    if hasattr(original, RUNS):
        namespace[RUNS] = OnInstances(split_runs)
    cls = type(original)(original.__name__, (Ranked, original, RankedExtras), namespace)
    return cls


def describe(tokenizer: Any) -> dict[str, Any]:
    cores = [each._core_bpe for each in tokenizer._tokpool_encodings if isinstance(each._core_bpe, core.Core)]
    found = {
        "native_calls": False,
        "native_decoding": False,
        "slow_calls": {},
        "batch_threads": _native.batch_threads(),
    }
    found |= {"texts_encoded": 0, "tokens_encoded": 0, "tokens_decoded": 0}
    if tokenizer._tokpool_reason or not cores:
        return found | {"path": "tiktoken", "reason": tokenizer._tokpool_reason}
    engine = cores[0].engine.info()
    return found | engine | cores[0].counts.totals() | {"reason": f"{engine['reason']}, in tiktoken's place"}


def not_native(tokenizer: Any) -> list[str]:
    found = ["the class's own code runs around the engine, and tiktoken decodes"]
    names = (*ROUND_TRIP, RUNS)
    if hasattr(tokenizer, RUNS) and (unknown := shortcuts.unknown(tokenizer, names)):
        found.append(f"tokpool does not know this version of {', '.join(unknown)}")
    return found
