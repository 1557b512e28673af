"""Moves state into a tokpool tokenizer: from a plain one, from another one, or from a pickle."""

import copy
import pickle
import sys
from typing import Any

from tokpool import _native
from tokpool._fingerprints.graph import look_for_edited_functions
from tokpool._shim import derived
from tokpool._shim.classes import deep_copies, forward, plain_with
from tokpool._state import snapshot as snapshots
from tokpool._state.added import Added
from tokpool._state.attributes import attributes_of
from tokpool._state.package import Tokenizer
from tokpool._state.parts import build_backend, build_model, put, read_options
from tokpool._state.plan import attach
from tokpool._state.shared import SharedBackend
from tokpool._state.snapshot import Snapshot

# Every release reads all earlier formats. tests/data holds a pickle of each.
PICKLE_FORMAT = 2


def adopt(tokenizer: Any, plain: Any) -> Any:
    """Take over a plain tokenizer that nobody else holds."""
    attributes_of(tokenizer).update(vars(plain))
    shared = SharedBackend.of(vars(plain)["_tokenizer"])
    forward(plain, tokenizer)
    return _attached(tokenizer, shared)


def _attached(tokenizer: Any, shared: SharedBackend) -> Any:
    look_for_edited_functions()
    # Under the lock, but with no write, which would first read the backend that the attributes came with.
    _native.locked(_native.write_lock(), attach, tokenizer, shared)
    derived.shrink(attributes_of(tokenizer), _native.plan(tokenizer).engine)
    _native.plan(tokenizer)
    return tokenizer


def deep_copy_of_plain(tokenizer: Any, plain: Any) -> Any:
    backend = vars(plain)["_tokenizer"]
    snapshot = snapshots.read(backend)
    if patched := snapshot.patched_methods():
        raise TypeError(f"the backend's {patched[0]} is patched, which a copy cannot take along; patch it after wrap")
    return _fill(tokenizer, snapshot, vars(plain).copy(), {id(plain): tokenizer}, set())


def deep_copy(tokenizer: Any, source: Any, memo: dict[int, Any]) -> Any:
    plan, attributes = _native.capture(source)
    memo[id(source)] = tokenizer
    snapshot = plan.snapshot
    if snapshot.model_fault == snapshots.EDITED_MODEL:
        snapshot = snapshots.read(snapshot.build(snapshot.own_model()))
    return _fill(tokenizer, snapshot, attributes, memo, plan.shared.warned)


def shallow_copy(tokenizer: Any, source: Any, has_hooks: bool) -> Any:
    """As in transformers, the two share their backend, and so their added tokens."""
    if isolation := _native.isolation(source):
        isolation.pass_on_backend()
    attributes = isolation.attributes.values if isolation else attributes_of(source)
    if has_hooks:
        _native.plan(source).shared.hand_out()
        return adopt(tokenizer, copy.copy(plain_with(source._tokpool_original, attributes)))
    attributes_of(tokenizer).update(attributes)
    return _attached(tokenizer, _native.plan(source).shared)


def plain_copy(source: Any) -> Any:
    """An instance of the model's own class, for that class's own code to store."""
    plan, attributes = _native.capture(source)
    snapshot = plan.snapshot
    backend = snapshot.build(snapshot.own_model())
    _install(source._tokpool_original, attributes, backend)
    return plain_with(source._tokpool_original, derived.expanded(attributes) | {"_tokenizer": backend})


def _fill(
    tokenizer: Any, snapshot: Snapshot, attributes: dict[str, Any], memo: dict[int, Any], warned: set[str]
) -> Any:
    backend = memo[id(attributes.pop("_tokenizer"))] = snapshot.build(snapshot.model.handle)
    _install(tokenizer._tokpool_original, attributes, backend)
    shared = SharedBackend(
        backend, snapshot.of_copy(backend)._replace(options=read_options(backend), borrows_model=True)
    )
    shared.warned |= warned
    derived.shrink(attributes, snapshot.engine)
    references = sys.getrefcount(backend)
    attributes_of(tokenizer).update(deep_copies(attributes, memo))
    if sys.getrefcount(backend) > references:  # an attribute holds it
        shared.hand_out()
    return _attached(tokenizer, shared)


def _install(original: type, attributes: dict[str, Any], backend: Tokenizer) -> None:
    """Give a rebuilt backend what JSON does not carry."""
    backend.encode_special_tokens = bool(attributes.get("split_special_tokens"))
    # CLIP replaces `decode` on the instance, with a function bound to that very backend.
    if patch := getattr(original, "_wrap_decode_method_backend_tokenizer", None):
        vars(backend).pop("decode", None)
        patch(plain_with(original, {"_tokenizer": backend}))


def get_state(tokenizer: Any) -> dict[str, Any]:
    plan, attributes = _native.capture(tokenizer)
    snapshot = plan.snapshot
    original, parts = tokenizer._tokpool_original, dict(snapshot.parts)
    for name, part in parts.items():
        if not isinstance(part, bytes):
            if not hasattr(original, "__setstate__"):
                raise pickle.PicklingError(f"the backend's {name} is Python code, which cannot be pickled")
            parts[name] = b"null"  # the class puts it back, as RoFormer does
    if original.__getstate__ is not object.__getstate__ or hasattr(original, "__setstate__"):
        attributes["_tokenizer"] = build_backend(snapshot.model.handle, parts, snapshot.added.values())
        attributes = plain_with(original, derived.expanded(attributes)).__getstate__()
    attributes.pop("_tokenizer", None)
    attributes, forms = derived.to_store(attributes, snapshot.engine)
    return {
        "format": PICKLE_FORMAT,
        # Which warnings were shown is a trace of earlier calls.
        "attributes": attributes | {"deprecation_warnings": {}},
        "model": snapshot.model_state(),
        "derived": forms,
        "parts": parts,
        "added": [tuple(token) for token in sorted(snapshot.added.values())],
        "settings": {name: snapshot.options[name] for name in ("truncation", "padding") if snapshot.options[name]},
    }


def set_state(tokenizer: Any, state: dict[str, Any]) -> None:
    if state.get("format") not in range(1, PICKLE_FORMAT + 1):
        raise pickle.UnpicklingError(
            f"this tokenizer was pickled in format {state.get('format')!r}, and this release of tokpool reads "
            f"formats up to {PICKLE_FORMAT}; upgrade tokpool"
        )
    model = build_model(*state["model"])
    backend = build_backend(model, state["parts"], (Added(*token) for token in state["added"]))
    attributes = state["attributes"] | {"_tokenizer": backend}
    plain = plain_with(tokenizer._tokpool_original, attributes)
    if hasattr(tokenizer._tokpool_original, "__setstate__"):
        plain.__setstate__(attributes)
    _install(tokenizer._tokpool_original, vars(plain), backend)
    for name, value in state.get("settings", {}).items():
        put(backend, name, value)
    adopt(tokenizer, plain)
    if forms := state.get("derived"):
        engine = _native.plan(tokenizer).engine
        attributes_of(tokenizer)[derived.KEY] = {name: derived.Derived(engine, form) for name, form in forms.items()}
