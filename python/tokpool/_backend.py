"""Reads a `tokenizers.Tokenizer` into an immutable `Reading`, and builds one back from that."""

import json
import operator
import os
import threading
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from tokenizers import AddedToken, Tokenizer, models, normalizers, pre_tokenizers

from tokpool import _native, _sharing
from tokpool._errors import is_panic
from tokpool._native import Engine

PARTS = ("normalizer", "pre_tokenizer", "post_processor", "decoder")
# The parts that each of native code's scopes reads: the vocabulary, decoding, and everything.
SCOPES = ((), ("decoder",), PARTS)
EVERYTHING = len(SCOPES) - 1
_EMPTY_MODEL = b'{"type":"WordLevel","vocab":{},"unk_token":""}'
# Unigram's sampling settings, which its JSON leaves out.
_SAMPLING = ("alpha", "nbest_size")
_MODEL_SETTINGS = (
    *("dropout", "unk_token", "continuing_subword_prefix", "end_of_word_suffix", "fuse_unk", "byte_fallback"),
    *("ignore_merges", "max_input_chars_per_word", *_SAMPLING),
)
_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
# A part with more JSON than this holds a character map, and is compared step by step.
_LARGE = 1 << 14

# Held while an engine is built without the GIL, so that a fork never copies a half-built one.
_BUILDING = threading.RLock()

# A part's JSON, or the object itself if it is written in Python.
Part = bytes | Any


class Added(NamedTuple):
    id: int
    content: str
    shown: str
    single_word: bool
    lstrip: bool
    rstrip: bool
    normalized: bool
    # A token that was added as special and then again as ordinary is listed as ordinary, but acts as before.
    acts_special: bool
    special: bool

    def token(self) -> AddedToken:
        return AddedToken(self.content, **{flag: getattr(self, flag) for flag in _FLAGS})


class Model:
    """A backend's model, with what identifies it."""

    def __init__(self, backend: Tokenizer) -> None:
        self.handle = backend.model
        self.address = _sharing.address("model", self.handle)
        self.size = backend.get_vocab_size(False)
        names = [name for name in _MODEL_SETTINGS if hasattr(self.handle, name)]
        self._read_settings = operator.attrgetter("__class__", *names)
        self._settings = self._read_settings(self.handle)
        self.sampling = {name: getattr(self.handle, name) for name in names if name in _SAMPLING}

    def is_in(self, backend: Tokenizer) -> bool:
        return _sharing.address("model", backend.model) == self.address

    def is_unedited(self, backend: Tokenizer) -> bool:
        return backend.get_vocab_size(False) == self.size and self._read_settings(self.handle) == self._settings


class Reading(NamedTuple):
    engine: Engine
    model: Model
    # Why the engine lacks the model, if it does.
    model_fault: str
    parts: Mapping[str, Part]
    # For each part that is too large or too opaque to be compared as JSON, its steps and their marks.
    marked: Mapping[str, tuple[list[Any], list[Any]]]
    added: Mapping[int, Added]
    # Of the vocabulary with the added tokens.
    size: int
    # The id that the next new token would get, and the token that has it now.
    next_id: int
    next_token: str | None
    # Whether the normalizer decides how some added token is shown.
    normalizes_added: bool
    # A function that replaces `decode` on the backend instance, as CLIP's does.
    decode_patch: Any
    # Why the engine cannot run this pipeline, if so. Its texts are then encoded by `backends`,
    # without and with split_special_tokens, which nothing ever writes to.
    foreign: str = ""
    backends: tuple[Tokenizer, ...] = ()

    def with_parts(self, parts: Mapping[str, Part]) -> "Reading":
        """For a call's own use: it cannot be compared with a backend."""
        changed = {name: part for name, part in parts.items() if part != self.parts[name]}
        if not changed:
            return self
        engine = self.engine.changed(_json_of(changed), [], False)
        return _completed(self._replace(engine=engine, parts={**self.parts, **changed}))

    def of_copy(self, backend: Tokenizer) -> "Reading":
        """The same, for a backend that was built from it."""
        model = self.model if self.model.is_in(backend) else Model(backend)
        marked = {name: _mark(name, getattr(backend, name)) for name in self.marked}
        return _completed(self._replace(model=model, marked=marked, decode_patch=vars(backend).get("decode")))

    def model_state(self) -> tuple[bytes, dict[str, Any]]:
        """The arguments of `build_model`."""
        return self.model.handle.__getstate__() if self.model_fault else self.engine.model_json(), self.model.sampling

    def matches(self, backend: Tokenizer, scope: int, *, borrowed: bool) -> bool:
        """Whether the backend is as it was read, in microseconds. Added tokens are checked only for a new id."""
        if not self.model.is_in(backend) or backend.id_to_token(self.next_id) != self.next_token:
            return False
        if scope == EVERYTHING and not borrowed and not self.model.is_unedited(backend):
            return False
        if scope != EVERYTHING and self.normalizes_added and not self._part_matches(backend, "normalizer"):
            return False
        for name in SCOPES[scope]:
            if not self._part_matches(backend, name):
                return False
        return vars(backend).get("decode") is self.decode_patch

    def _part_matches(self, backend: Tokenizer, name: str) -> bool:
        part = getattr(backend, name)
        if name in self.marked:
            return _mark(name, part)[1] == self.marked[name][1]
        return bool(read_part(part) == self.parts[name])

    def has_outside_handle(self, backend: Tokenizer, *, borrowed: bool) -> bool:
        """Whether anything else holds a part of the backend that can be edited in place."""
        # The backend, the handle that is made here, and for the model, this reading's.
        if not borrowed and _sharing.handles("model", backend.model) > 3:
            return True
        for name in PARTS:
            for step in _sharing.steps(getattr(backend, name)):
                if not isinstance(step, normalizers.Precompiled) and _sharing.handles(name, step) > 2:
                    return True
        return False


def read(
    backend: Tokenizer,
    old: Reading | None = None,
    additions: Mapping[int, Added] | None = None,
    *,
    borrowed: bool = False,
) -> Reading:
    """The backend's state, sharing with `old` whatever is unchanged.

    `additions` are all tokens that were added since `old`, if known. Edits to a `borrowed` model are its owner's.
    """
    if old is not None and not (old.model.is_in(backend) and (borrowed or old.model.is_unedited(backend))):
        old = None
    changed, marked = {}, dict(old.marked if old else {})
    for name in PARTS:
        if old is None or not old._part_matches(backend, name):
            changed[name] = state = read_part(part := getattr(backend, name))
            marked.pop(name, None)
            if not isinstance(state, bytes) or len(state) > _LARGE:
                marked[name] = _mark(name, part)

    added: Mapping[int, Added]
    if old is None or additions is None or _has_other_additions(backend, old, additions):
        added = news = {id: _read_added(backend, id, t) for id, t in sorted(backend.get_added_tokens_decoder().items())}
    else:
        news = dict(additions)
        if "normalizer" in changed:
            shown = ((a, backend.id_to_token(a.id)) for a in {**old.added, **news}.values() if a.normalized)
            news |= {token.id: token._replace(shown=now) for token, now in shown if now != token.shown}
        added = {**old.added, **news} if news else old.added

    if old is None:
        model, parts = Model(backend), changed
        engine, fault = _native.locked(_BUILDING, _engine, model, _json_of(parts), list(added.values()))
    else:
        model, parts, engine, fault = old.model, {**old.parts, **changed}, old.engine, old.model_fault
        if changed or news or added is news:
            engine = engine.changed(_json_of(changed), list(news.values()), added is news)
    next_id = max(model.size, max(added, default=-1) + 1)
    return _completed(
        Reading(
            engine=engine,
            model=model,
            model_fault=fault,
            parts=parts,
            marked=marked,
            added=added,
            size=backend.get_vocab_size(True),
            next_id=next_id,
            next_token=backend.id_to_token(next_id),
            normalizes_added=bool(old and old.normalizes_added) or any(token.normalized for token in news.values()),
            decode_patch=vars(backend).get("decode"),
        )
    )


def add_and_read(backend: Tokenizer, method: str, *args: Any, **kwargs: Any) -> tuple[Any, dict[int, Added]]:
    """Calls `add_tokens` or `add_special_tokens`, and reads just those tokens, whatever the number of others."""
    result, scratch = getattr(Tokenizer, method)(backend, *args, **kwargs), Tokenizer(models.WordLevel({}, ""))
    getattr(Tokenizer, method)(scratch, *args, **kwargs)
    ids = {backend.token_to_id(token.content): token for token in scratch.get_added_tokens_decoder().values()}
    return result, {id: _read_added(backend, id, token) for id, token in ids.items()}


def _has_other_additions(backend: Tokenizer, old: Reading, additions: Mapping[int, Added]) -> bool:
    next_id = max(old.next_id, max(additions, default=-1) + 1)
    return bool(backend.id_to_token(next_id) != (old.next_token if next_id == old.next_id else None))


def _mark(name: str, part: Any) -> tuple[list[Any], list[Any]]:
    """The steps that cannot change in place, which must be kept alive, and what identifies every step."""
    fixed, marks = [], []
    for step in _sharing.steps(part):
        state = step if isinstance(step, normalizers.Precompiled) else read_part(step)
        if state is step:
            fixed.append(step)
            state = _sharing.address(name, step) or read_part(step)
        marks.append(state)
    return fixed, marks


def read_part(part: Any) -> Part:
    try:
        return b"null" if part is None else part.__getstate__()
    except Exception:
        return part


def build_part(name: str, part: Part) -> Any:
    if not isinstance(part, bytes):
        return part
    return getattr(Tokenizer.from_buffer(b'{"model":%b,"%b":%b}' % (_EMPTY_MODEL, name.encode(), part)), name)


def build_model(state: bytes, sampling: Mapping[str, Any]) -> Any:
    if state.startswith(b'{"type":"Unigram"'):
        # The package's own parser rounds the scores, which changes ids.
        spec = json.loads(state)
        model = models.Unigram([tuple(entry) for entry in spec["vocab"]], spec["unk_id"], spec["byte_fallback"])
    else:
        model = Tokenizer.from_buffer(b'{"model":%b}' % state).model
    for name, value in sampling.items():
        if value is not None:
            setattr(model, name, value)
    return model


def build_backend(model: Any, parts: Mapping[str, Part], added: Iterable[Added]) -> Tokenizer:
    """A backend that shares `model`'s memory and nothing else."""
    backend = Tokenizer(model)
    for name, part in parts.items():
        setattr(backend, name, build_part(name, part))
    add_tokens(backend, added)
    return backend


def read_settings(backend: Tokenizer) -> dict[str, Any]:
    """The truncation and padding on a real backend, from its file or its user. Calls leave none there."""
    return {name: given for name in ("truncation", "padding") if (given := getattr(backend, name))}


def apply_settings(backend: Tokenizer, settings: Mapping[str, Any]) -> None:
    for name, given in settings.items():
        getattr(backend, f"enable_{name}")(**given)


def add_tokens(backend: Tokenizer, added: Iterable[Added]) -> None:
    """Give the backend these tokens with these very ids, which a stand-in model dictates."""
    added, model = tuple(added), backend.model
    backend.model = models.WordLevel({token.content: token.id for token in added}, "")
    earlier = [a for a in added if a.acts_special != a.special or (a.shown != a.content and not a.normalized)]
    backend.add_tokens(
        [AddedToken(a.content, special=a.acts_special, normalized=a.shown != a.content) for a in earlier]
        + [token.token() for token in added]
    )
    backend.model = model


def _json_of(parts: Mapping[str, Part]) -> dict[str, bytes]:
    return {name: part if isinstance(part, bytes) else b"null" for name, part in parts.items()}


def _engine(model: Model, parts: dict[str, bytes], added: list[Added]) -> tuple[Engine, str]:
    try:
        engine = Engine(model.handle.__getstate__(), parts, added)
    except ValueError as error:
        return Engine(_EMPTY_MODEL, parts, added), f"its model cannot be read back from JSON ({error})"
    return engine, "" if engine.model_size() == model.size else "some of its tokens share an id, which JSON cannot hold"


def _completed(reading: Reading) -> Reading:
    reasons = [f"its {name} is Python code" for name, part in reading.parts.items() if not isinstance(part, bytes)]
    if reading.model_fault:
        reasons.append(reading.model_fault)
    if reading.model.sampling.get("alpha"):
        reasons.append("its Unigram model samples")
    if not reasons:
        return reading._replace(foreign="", backends=()) if reading.foreign else reading
    parts = {**reading.parts, "post_processor": b"null"}
    backends = tuple(build_backend(reading.model.handle, parts, reading.added.values()) for _ in range(2))
    backends[1].encode_special_tokens = True
    return reading._replace(foreign=" and ".join(reasons), backends=backends)


def _read_added(backend: Tokenizer, id: int, token: AddedToken) -> Added:
    def decoded(skip: bool) -> str:
        try:
            return str(Tokenizer.decode(backend, [id], skip))
        except BaseException as error:
            if not is_panic(error):
                raise
            return ""

    shown, content, special = backend.id_to_token(id), token.content, token.special
    acts_special = special or (shown == content and decoded(True) != decoded(False))
    return Added(
        id, content, shown, token.single_word, token.lstrip, token.rstrip, token.normalized, acts_special, special
    )


def _package_stops() -> bool:
    """Whether this release of tokenizers leaves the words past `max_length` out of the overflow."""
    backend = Tokenizer(models.WordLevel({"a": 0}, "a"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    backend.enable_truncation(1)
    return not backend.encode("a a").overflowing


_native.set_package_stops(_package_stops())
if hasattr(os, "register_at_fork"):
    # Handlers run before a fork in reverse order, so the writers' lock is taken first, as everywhere.
    for _lock in (_BUILDING, _native.write_lock()):
        os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)
