"""Moves state into a tokpool tokenizer: from a plain one, from another one, or from a pickle."""

import copy
import pickle
from typing import Any

from tokenizers import Tokenizer

from tokpool import _snapshot
from tokpool._load import _blank
from tokpool._shared import Shared
from tokpool._snapshot import Added, Snapshot

# Every release reads all earlier formats. tests/data holds a pickle of each.
PICKLE_FORMAT = 1

# Large arguments that model classes keep after their constructor and never change.
_VOCABULARY = ("_vocab", "_merges", "_vocab_scores")


def adopt(tokenizer: Any, plain: Any) -> Any:
    """Take over a plain tokenizer that nobody else holds."""
    backend = vars(plain)["_tokenizer"]
    backend.no_truncation()
    backend.no_padding()
    vars(tokenizer).update(vars(plain))
    tokenizer._attach(Shared(backend, _snapshot.read(backend), borrowed=False))
    return tokenizer


def deep_copy_of_plain(tokenizer: Any, plain: Any) -> Any:
    backend = vars(plain)["_tokenizer"]
    return _fill(tokenizer, plain, backend, _snapshot.read(backend), vars(plain).copy(), {})


def deep_copy(source: Any, memo: dict[int, Any]) -> Any:
    shared, snapshot, attributes = source._capture()
    tokenizer = _fill(_blank(type(source)), source, shared.backend, snapshot, attributes, memo)
    _snapshot.apply_settings(tokenizer._peek(), _snapshot.read_settings(shared.backend))
    return tokenizer


def shallow_copy(source: Any) -> Any:
    """As in transformers, the two share their backend, and so their added tokens."""
    tokenizer = _blank(type(source))
    vars(tokenizer).update(vars(source))
    tokenizer._attach(source._capture()[0])
    return tokenizer


def _fill(
    tokenizer: Any,
    source: Any,
    backend: Tokenizer,
    snapshot: Snapshot,
    attributes: dict[str, Any],
    memo: dict[int, Any],
) -> Any:
    memo[id(source)] = tokenizer
    del attributes["_tokenizer"]
    for name, value in attributes.items():
        vars(tokenizer)[name] = value if name in _VOCABULARY else _deep_or_same(value, memo)
    own = _snapshot.build_backend(snapshot.model, snapshot.parts, snapshot.added)
    vars(own).update(vars(backend))
    _install(tokenizer, own)
    tokenizer._attach(Shared(own, snapshot, borrowed=True))
    return tokenizer


def _deep_or_same(value: Any, memo: dict[int, Any]) -> Any:
    try:
        return copy.deepcopy(value, memo)
    except (TypeError, pickle.PicklingError):  # a lock or a module, which both tokenizers can use
        return value


def _install(tokenizer: Any, backend: Tokenizer) -> None:
    """Give a rebuilt backend what JSON does not carry."""
    backend.encode_special_tokens = bool(vars(tokenizer).get("split_special_tokens"))
    # CLIP replaces `decode` on the instance, with a function bound to that very backend.
    if patch := getattr(tokenizer._original, "_wrap_decode_method_backend_tokenizer", None):
        vars(backend).pop("decode", None)
        patch(_plain(tokenizer._original, {"_tokenizer": backend}))


def _plain(cls: type, attributes: dict[str, Any]) -> Any:
    plain: Any = object.__new__(cls)
    vars(plain).update(attributes)
    return plain


def get_state(tokenizer: Any) -> dict[str, Any]:
    shared, snapshot, attributes = tokenizer._capture()
    original, parts = tokenizer._original, dict(snapshot.parts)
    for name, part in parts.items():
        if not isinstance(part, bytes):
            if not hasattr(original, "__setstate__"):
                raise pickle.PicklingError(f"the backend's {name} is Python code, which cannot be pickled")
            parts[name] = b"null"  # the class puts it back, as RoFormer does
    if original.__getstate__ is not object.__getstate__:
        attributes["_tokenizer"] = _snapshot.build_backend(snapshot.model, parts, snapshot.added)
        attributes = _plain(original, attributes).__getstate__()
    attributes.pop("_tokenizer", None)
    return {
        "format": PICKLE_FORMAT,
        # Which warnings were shown is a trace of earlier calls.
        "attributes": attributes | {"deprecation_warnings": {}},
        "model": snapshot.model_state(),
        "parts": parts,
        "added": [tuple(token) for token in snapshot.added],
        "settings": _snapshot.read_settings(shared.backend),
    }


def set_state(tokenizer: Any, state: dict[str, Any]) -> None:
    if state.get("format") != PICKLE_FORMAT:
        raise pickle.UnpicklingError(
            f"this tokenizer was pickled in format {state.get('format')!r}, and this release of tokpool reads "
            f"formats up to {PICKLE_FORMAT}; upgrade tokpool"
        )
    model = _snapshot.build_model(*state["model"])
    backend = _snapshot.build_backend(model, state["parts"], (Added(*token) for token in state["added"]))
    attributes = state["attributes"] | {"_tokenizer": backend}
    plain = _plain(tokenizer._original, attributes)
    if hasattr(tokenizer._original, "__setstate__"):
        plain.__setstate__(attributes)
    vars(tokenizer).update(vars(plain))
    _install(tokenizer, backend)
    adopt(tokenizer, plain)
    _snapshot.apply_settings(backend, state.get("settings", {}))
