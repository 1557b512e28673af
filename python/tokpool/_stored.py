"""Every name that a stored pickle holds, and where it is now. Code may move, and these names never change.

A pickle names a module and something in it. Where that module is gone, this puts a finder in its place.
"""

import functools
import pkgutil
import sys
from types import ModuleType
from typing import Any, TypeVar

_T = TypeVar("_T")

PLACES = {
    "tokpool:EncodedChat": "tokpool._extras.chats.result:EncodedChat",
    "tokpool._derived:_of_model": "tokpool._shim.derived:_of_model",
    "tokpool._derived:_of_value": "tokpool._shim.derived:_of_value",
    "tokpool._ranks.shortcuts:Shifted": "tokpool._tiktoken.shortcuts:Shifted",
    "tokpool._ranks.tokenizer:blank": "tokpool._tiktoken.tokenizer:blank",
    "tokpool._ranks.tokenizer:restore": "tokpool._tiktoken.tokenizer:restore",
    "tokpool._tokenizer:blank": "tokpool._shim.tokenizer:blank",
    "tokpool._tokenizer:dispatcher_of": "tokpool._shim.tokenizer:dispatcher_of",
    "tokpool._tokenizer:from_plain": "tokpool._shim.tokenizer:from_plain",
    "tokpool._tokenizer:method_of": "tokpool._shim.tokenizer:method_of",
    "tokpool._load:_blank": "tokpool._shim.tokenizer:blank",
    "tokpool.integrations._vllm_mode:_served": "tokpool.integrations._vllm_mode:_served",
}
# Holds each generated class, as "the/models/module:TheClass".
CLASSES = "tokpool._subclass"
_GONE = (CLASSES, "tokpool._derived", "tokpool._ranks.shortcuts", "tokpool._ranks.tokenizer", "tokpool._tokenizer")


def stored(named: _T) -> _T:
    """Makes new pickles hold the first name that is listed for this function or class."""
    place = f"{named.__module__}:{named.__name__}"  # type: ignore[attr-defined]
    named.__module__ = next(name for name in PLACES if PLACES[name] == place).partition(":")[0]
    return named


def find(module: str, name: str) -> Any:
    if module == CLASSES and ":" in name:
        return pkgutil.resolve_name("tokpool._shim.tokenizer:class_named")(name)
    if place := PLACES.get(f"{module}:{name}"):
        return pkgutil.resolve_name(place)
    raise AttributeError(f"module {module!r} has no attribute {name!r}")


for _name in ("tokpool._ranks", *_GONE):
    _parent, _, _child = _name.rpartition(".")
    # dill looks for a module in its parent.
    sys.modules[_name] = vars(sys.modules[_parent])[_child] = ModuleType(_name)
    vars(sys.modules[_name])["__getattr__"] = functools.partial(find, _name)
