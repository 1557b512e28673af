"""A `Snapshot`: all that calls need of a backend at one moment, with the engine that was built from it."""

import operator
import os
import threading
import weakref
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from tokpool import _native
from tokpool._native import Engine
from tokpool._state import added as added_tokens
from tokpool._state import sharing
from tokpool._state.added import Added
from tokpool._state.package import SHOWS_PATTERNS, STOPS_EARLY, Tokenizer
from tokpool._state.parts import (
    EMPTY_MODEL,
    OPTIONS,
    PARTS,
    Part,
    build_backend,
    build_model,
    mark,
    put,
    read_options,
    read_part,
)

# The parts that each of native code's scopes reads: the vocabulary, decoding, and everything.
SCOPES = ((), ("decoder",), PARTS)
EVERYTHING = len(SCOPES) - 1
# Unigram's sampling settings, which its JSON leaves out.
_SAMPLING = ("alpha", "nbest_size")
_MODEL_SETTINGS = (
    *("dropout", "unk_token", "continuing_subword_prefix", "end_of_word_suffix", "fuse_unk", "byte_fallback"),
    *("ignore_merges", "max_input_chars_per_word", *_SAMPLING),
)
_METHODS = frozenset(dir(Tokenizer)) - {*OPTIONS, "decode"}
# The fault of a snapshot that lasts only for one method.
EDITED_MODEL = "a method has edited its model"
# A part with more JSON than this holds a character map, and is compared step by step.
_LARGE = 1 << 14

# Held while an engine is built without the GIL, so that a fork never copies a half-built one.
_BUILDING = threading.RLock()


class Model:
    """A backend's model, with what identifies it."""

    def __init__(self, backend: Tokenizer) -> None:
        self.handle = backend.model
        self.address = sharing.address("model", self.handle)
        self.size = backend.get_vocab_size(False)
        # The `SharedBackend` of each copy whose backend was given this model.
        self.borrowers: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        names = [name for name in _MODEL_SETTINGS if hasattr(self.handle, name)]
        self._read_settings = operator.attrgetter("__class__", *names)
        self._settings = self._read_settings(self.handle)
        self.sampling = {name: getattr(self.handle, name) for name in names if name in _SAMPLING}

    def is_in(self, backend: Tokenizer) -> bool:
        return self.address is not None and sharing.address("model", backend.model) == self.address

    def is_unedited(self, backend: Tokenizer) -> bool:
        return backend.get_vocab_size(False) == self.size and self._read_settings(self.handle) == self._settings


class Snapshot(NamedTuple):
    engine: Engine
    model: Model
    # Why the engine lacks the model, if it does.
    model_fault: str
    parts: Mapping[str, Part]
    # For each part that is too large or too opaque to be compared as JSON, its mark.
    marks: Mapping[str, list[Any]]
    added: Mapping[int, Added]
    # Of the vocabulary with the added tokens.
    size: int
    # The id that the next new token would get, and the token that has it now.
    next_id: int
    next_token: str | None
    # Whether the normalizer decides how some added token is shown.
    normalizes_added: bool
    # Whether it has changed since the backend last worked out what those tokens match.
    has_old_patterns: bool
    # Its truncation and the like, and what has been put on the instance.
    options: Mapping[str, Any]
    # Whether the model belongs to another tokenizer, whose edits of it do not count here.
    borrows_model: bool = False
    # It grows with each snapshot of one backend.
    serial: int = 0
    # Why the engine cannot run this pipeline, if so. Its texts are then encoded by `backends`,
    # without and with split_special_tokens, which nothing ever writes to.
    engine_fault: str = ""
    backends: tuple[Tokenizer, ...] = ()

    @property
    def decode_patch(self) -> Any:
        """A function that replaces `decode` on the backend instance, as CLIP's does."""
        return self.options.get("decode")

    def patched_methods(self) -> list[str]:
        """The others that are replaced there."""
        return sorted(_METHODS.intersection(self.options))

    def values(self) -> dict[str, Any]:
        """All that can be `put` into a backend, but for the model."""
        return {**self.options, **self.parts}

    def build(self, model: Any) -> Tokenizer:
        """A patch would still work on the backend that it was made for, so those of `patched_methods` are left out."""
        backend = build_backend(model, self.parts, self.added.values())
        for key in self.options.keys() - self.patched_methods():
            put(backend, key, self.options[key])
        return backend

    def of_copy(self, backend: Tokenizer, edited: Collection[str] = ()) -> "Snapshot":
        """The same, to be compared with a backend that was built from it."""
        return self._replace(marks={name: mark(name, getattr(backend, name)) for name in self.marks.keys() - edited})

    def over_model_of(self, backend: Tokenizer, fault: str = EDITED_MODEL) -> "Snapshot":
        """With no new engine, which takes as long as loading."""
        return _finished(self._replace(model=Model(backend), model_fault=fault, borrows_model=False), backend)

    def own_model(self) -> Any:
        """A copy of the model, unless JSON cannot hold that."""
        return build_model(*self.model_state()) if self.model_fault in ("", EDITED_MODEL) else self.model.handle

    def model_state(self) -> tuple[bytes, dict[str, Any]]:
        """The arguments of `build_model`."""
        return self.model.handle.__getstate__() if self.model_fault else self.engine.model_json(), self.model.sampling

    def matches(self, backend: Tokenizer, scope: int) -> bool:
        """Whether the backend is as it was read, in microseconds. Added tokens are checked only for a new id."""
        if not self.model.is_in(backend) or backend.id_to_token(self.next_id) != self.next_token:
            return False
        if scope == EVERYTHING and not self.has_model(backend):
            return False
        if scope != EVERYTHING and self.normalizes_added and not self.has_part(backend, "normalizer"):
            return False
        for name in SCOPES[scope]:
            if not self.has_part(backend, name):
                return False
        return read_options(backend) == self.options

    def has_model(self, backend: Tokenizer) -> bool:
        return self.model.is_in(backend) and (self.borrows_model or self.model.is_unedited(backend))

    def has_part(self, backend: Tokenizer, name: str) -> bool:
        part = getattr(backend, name)
        return bool(mark(name, part) == self.marks[name] if name in self.marks else read_part(part) == self.parts[name])

    def has_outside_part(self, backend: Tokenizer) -> bool:
        """Whether anything else holds one of the backend's parts. One in Python is shared anyway, edits and all."""
        for name in PARTS:
            if isinstance(self.parts[name], bytes):
                for step in sharing.steps(getattr(backend, name)):
                    # The backend, and the handle that is made here.
                    if sharing.handles(name, step) > 2:
                        return True
        return False


def read(backend: Tokenizer, *, model_fault: str = "") -> Snapshot:
    """All of the backend. With `model_fault`, the engine is built without the model."""
    parts, marks = _read_parts(backend, PARTS)
    model, added = Model(backend), added_tokens.read_all(backend)
    engine, model_fault = _native.locked(_BUILDING, _engine, model, model_fault, _json_of(parts), list(added.values()))
    normalizes_added = any(token.normalized for token in added.values())
    unfinished = Snapshot(engine, model, model_fault, parts, marks, added, 0, 0, None, normalizes_added, False, {})
    return _finished(unfinished, backend)


def read_again(backend: Tokenizer, old: Snapshot, additions: Mapping[int, Added] | None) -> Snapshot:
    """The backend as it is now. `additions` are all tokens that were added since `old`, if known."""
    if old.model.address is None:
        new = read(backend, model_fault="tokpool cannot tell whether its model has been replaced")
        return new._replace(borrows_model=old.borrows_model)
    return read_edits(backend, old, additions) if old.has_model(backend) else read(backend)


def read_edits(backend: Tokenizer, old: Snapshot, additions: Mapping[int, Added] | None) -> Snapshot:
    """The same with the model of `old`, sharing whatever else is unchanged."""
    doubtful = tuple(name for name in PARTS if name not in old.marks or not old.has_part(backend, name))
    parts, marks = _read_parts(backend, doubtful)
    changed = {name: part for name, part in parts.items() if name in old.marks or part != old.parts[name]}
    marks = {name: marks[name] for name in changed if name in marks}
    has_old_patterns = old.has_old_patterns or "normalizer" in changed

    # The engine takes `news` beside the tokens that it has, or in their place.
    replacing = additions is None or _has_other_additions(backend, old, additions)
    if additions is None or replacing:
        news = added_tokens.read_all(backend)
    else:
        news = {id: token for id, token in additions.items() if old.added.get(id) != token}
        if "normalizer" in changed if SHOWS_PATTERNS else has_old_patterns and additions:
            normalized = (token for token in {**old.added, **news}.values() if token.normalized)
            news |= {token.id: token._replace(shown=backend.id_to_token(token.id)) for token in normalized}
    if not (changed or news or replacing):
        options = read_options(backend)
        return old if options == old.options else old._replace(options=options)

    unfinished = old._replace(
        options=read_options(backend),
        engine=old.engine.changed(_json_of(changed), list(news.values()), replacing),
        parts={**old.parts, **changed},
        marks={name: old.marks[name] for name in old.marks if name not in changed} | marks,
        added=news if replacing else {**old.added, **news} if news else old.added,
        normalizes_added=old.normalizes_added or any(token.normalized for token in news.values()),
        has_old_patterns=has_old_patterns and not news,
    )
    return _completed(unfinished) if unfinished.added is old.added else _finished(unfinished, backend)


def _read_parts(backend: Tokenizer, names: tuple[str, ...]) -> tuple[dict[str, Part], dict[str, list[Any]]]:
    parts, marks = {}, {}
    for name in names:
        part = getattr(backend, name)
        parts[name] = state = read_part(part)
        if not isinstance(state, bytes) or (len(state) > _LARGE and name == "normalizer"):
            marks[name] = mark(name, part)
    return parts, marks


def _finished(snapshot: Snapshot, backend: Tokenizer) -> Snapshot:
    next_id = max(snapshot.model.size, max(snapshot.added, default=-1) + 1)
    size, next_token, options = backend.get_vocab_size(True), backend.id_to_token(next_id), read_options(backend)
    return _completed(snapshot._replace(size=size, next_id=next_id, next_token=next_token, options=options))


def _has_other_additions(backend: Tokenizer, old: Snapshot, additions: Mapping[int, Added]) -> bool:
    next_id = max(old.next_id, max(additions, default=-1) + 1)
    return bool(backend.id_to_token(next_id) != (old.next_token if next_id == old.next_id else None))


def _json_of(parts: Mapping[str, Part]) -> dict[str, bytes]:
    return {name: part if isinstance(part, bytes) else b"null" for name, part in parts.items()}


def _engine(model: Model, fault: str, parts: dict[str, bytes], added: list[Added]) -> tuple[Engine, str]:
    if fault:
        return Engine(EMPTY_MODEL, parts, added), fault
    try:
        engine = Engine(model.handle.__getstate__(), parts, added)
    except ValueError as error:
        return _engine(model, f"its model cannot be read back from JSON ({error})", parts, added)
    return engine, "" if engine.model_size() == model.size else "some of its tokens share an id, which JSON cannot hold"


def _completed(snapshot: Snapshot) -> Snapshot:
    """With backends to do the work, if the engine cannot."""
    reasons = [f"its {name} is Python code" for name, part in snapshot.parts.items() if not isinstance(part, bytes)]
    if snapshot.model_fault:
        reasons.append(snapshot.model_fault)
    if snapshot.model.sampling.get("alpha"):
        reasons.append("its Unigram model samples")
    if not reasons:
        return snapshot._replace(engine_fault="", backends=()) if snapshot.engine_fault else snapshot
    parts = {**snapshot.parts, "post_processor": b"null"}
    backends = tuple(build_backend(snapshot.model.handle, parts, snapshot.added.values()) for _ in range(2))
    backends[1].encode_special_tokens = True
    return snapshot._replace(engine_fault=" and ".join(reasons), backends=backends)


_native.set_package_stops(STOPS_EARLY)
if hasattr(os, "register_at_fork"):
    # Handlers run before a fork in reverse order, so the writers' lock is taken first, as everywhere.
    for _lock in (_BUILDING, _native.write_lock()):
        os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)
