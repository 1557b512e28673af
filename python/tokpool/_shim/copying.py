"""Moves state into a tokpool tokenizer: from a plain one, from another one, or from a pickle."""

import pickle
from typing import Any

from tokpool import _native
from tokpool._shim import derived
from tokpool._shim.classes import deep_or_same, forward, plain_with
from tokpool._state import snapshot as snapshots
from tokpool._state.added import Added
from tokpool._state.package import Tokenizer
from tokpool._state.parts import apply_settings, build_backend, build_model, read_settings
from tokpool._state.plan import attach
from tokpool._state.shared import SharedBackend, attributes_of
from tokpool._state.snapshot import Snapshot
from tokpool._state.twin import patches_of

# Every release reads all earlier formats. tests/data holds a pickle of each.
PICKLE_FORMAT = 2


def adopt(tokenizer: Any, plain: Any) -> Any:
    """Take over a plain tokenizer that nobody else holds."""
    attributes_of(tokenizer).update(vars(plain))
    shared = SharedBackend.of(vars(plain)["_tokenizer"])
    forward(plain, tokenizer)
    return _attached(tokenizer, shared)


def _attached(tokenizer: Any, shared: SharedBackend) -> Any:
    # Under the lock, but with no write, which would first read the backend that the attributes came with.
    _native.locked(_native.write_lock(), attach, tokenizer, shared)
    derived.shrink(attributes_of(tokenizer), _native.plan(tokenizer).engine)
    _native.plan(tokenizer)
    return tokenizer


def deep_copy_of_plain(tokenizer: Any, plain: Any) -> Any:
    backend = vars(plain)["_tokenizer"]
    return _fill(tokenizer, backend, snapshots.read(backend), vars(plain).copy(), {id(plain): tokenizer}, set())


def deep_copy(tokenizer: Any, source: Any, memo: dict[int, Any]) -> Any:
    plan, attributes = _native.capture(source)
    memo[id(source)] = tokenizer
    return _fill(tokenizer, plan.shared.backend, plan.snapshot, attributes, memo, plan.shared.warned)


def shallow_copy(tokenizer: Any, source: Any) -> Any:
    """As in transformers, the two share their backend, and so their added tokens."""
    if session := _native.session(source):
        session.publish()
    attributes_of(tokenizer).update(attributes_of(source))
    return _attached(tokenizer, _native.plan(source).shared)


def plain_copy(source: Any) -> Any:
    """An instance of the model's own class, for that class's own code to store."""
    plan, attributes = _native.capture(source)
    snapshot = plan.snapshot
    model = snapshot.model.handle if snapshot.model_fault else build_model(*snapshot.model_state())
    backend = _rebuilt(source._tokpool_original, attributes, plan.shared.backend, snapshot, model)
    return plain_with(source._tokpool_original, derived.expanded(attributes) | {"_tokenizer": backend})


def _fill(
    tokenizer: Any,
    backend: Tokenizer,
    snapshot: Snapshot,
    attributes: dict[str, Any],
    memo: dict[int, Any],
    warned: set[str],
) -> Any:
    del attributes["_tokenizer"]
    for name, value in attributes.items():
        attributes_of(tokenizer)[name] = (
            value if name in (*derived.VOCABULARY, derived.KEY) else deep_or_same(value, memo)
        )
    own = _rebuilt(tokenizer._tokpool_original, attributes, backend, snapshot, snapshot.model.handle)
    shared = SharedBackend(own, snapshot.of_copy(own), borrowed=True)
    shared.warned |= warned
    return _attached(tokenizer, shared)


def _rebuilt(
    original: type, attributes: dict[str, Any], backend: Tokenizer, snapshot: Snapshot, model: Any
) -> Tokenizer:
    own = build_backend(model, snapshot.parts, snapshot.added.values())
    vars(own).update(patches_of(backend))
    _install(original, attributes, own)
    apply_settings(own, read_settings(backend))
    return own


def _install(original: type, attributes: dict[str, Any], backend: Tokenizer) -> None:
    """Give a rebuilt backend what JSON does not carry."""
    backend.encode_special_tokens = bool(attributes.get("split_special_tokens"))
    # CLIP replaces `decode` on the instance, with a function bound to that very backend.
    if patch := getattr(original, "_wrap_decode_method_backend_tokenizer", None):
        vars(backend).pop("decode", None)
        patch(plain_with(original, {"_tokenizer": backend}))


def get_state(tokenizer: Any) -> dict[str, Any]:
    plan, attributes = _native.capture(tokenizer)
    shared, snapshot = plan.shared, plan.snapshot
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
        "settings": read_settings(shared.backend),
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
    apply_settings(backend, state.get("settings", {}))
    adopt(tokenizer, plain)
    if forms := state.get("derived"):
        engine = _native.plan(tokenizer).engine
        attributes_of(tokenizer)[derived.KEY] = {name: derived.Derived(engine, form) for name, form in forms.items()}
