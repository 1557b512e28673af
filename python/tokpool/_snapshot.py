"""Reads a `tokenizers.Tokenizer` into an immutable snapshot, and builds one back from it."""

import dataclasses
import json
import threading
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from tokenizers import AddedToken, Tokenizer, models, pre_tokenizers

from tokpool._errors import reraise
from tokpool._native import Engine, set_package_stops

PARTS = ("normalizer", "pre_tokenizer", "post_processor", "decoder")
_EMPTY_MODEL = b'{"type":"WordLevel","vocab":{},"unk_token":""}'
# Unigram's sampling settings, which its JSON leaves out.
_SAMPLING = ("alpha", "nbest_size")
_MODEL_SETTINGS = (
    *("dropout", "unk_token", "continuing_subword_prefix", "end_of_word_suffix", "fuse_unk", "byte_fallback"),
    *("ignore_merges", "max_input_chars_per_word", *_SAMPLING),
)

# Held while an engine is built without the GIL, so that a fork never copies a half-built one.
BUILDING = threading.RLock()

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


@dataclasses.dataclass(frozen=True)
class Snapshot:
    engine: Engine
    # A handle to the Python side's model, and what identifies its state.
    model: Any
    model_mark: tuple[Any, ...]
    # Why the engine lacks the model, if it does.
    model_fault: str
    parts: Mapping[str, Part]
    tokens: Mapping[int, AddedToken]
    added: tuple[Added, ...]
    # Without and with the added tokens.
    sizes: tuple[int, int]
    # Why the engine cannot run this pipeline, if so. Its texts are then encoded by `backends`,
    # without and with split_special_tokens, which nothing ever writes to.
    foreign: str = ""
    backends: tuple[Tokenizer, ...] = ()

    def with_parts(self, parts: Mapping[str, Part]) -> "Snapshot":
        changed = {name: part for name, part in parts.items() if part != self.parts[name]}
        if not changed:
            return self
        engine = self.engine.changed(_json_of(changed), None)
        return _completed(dataclasses.replace(self, engine=engine, parts={**self.parts, **changed}))

    def with_model(self, model: Any) -> "Snapshot":
        """The same state, with a handle to an equal model."""
        return _completed(dataclasses.replace(self, model=model))

    def model_state(self) -> tuple[bytes, dict[str, Any]]:
        """The arguments of `build_model`."""
        state = self.model.__getstate__() if self.model_fault else self.engine.model_json()
        return state, {name: value for name, value in self.model_mark[0] if name in _SAMPLING}


def is_current(backend: Tokenizer, snapshot: Snapshot, *, trust_model: bool) -> bool:
    """Never so with a part written in Python, which cannot be compared."""
    return (
        all(read_part(getattr(backend, name)) == part for name, part in snapshot.parts.items())
        and backend.get_added_tokens_decoder() == snapshot.tokens
        and (trust_model or _model_mark(backend) == snapshot.model_mark)
    )


def read(backend: Tokenizer, old: Snapshot | None = None, *, trust_model: bool = False) -> Snapshot:
    """The backend's state, sharing with `old` whatever is unchanged. That may be all of it."""
    parts = {name: read_part(getattr(backend, name)) for name in PARTS}
    tokens = backend.get_added_tokens_decoder()
    mark = old.model_mark if old and trust_model else _model_mark(backend)
    if old is not None and mark != old.model_mark:
        old = None
    if old is not None and tokens == old.tokens and parts["normalizer"] == old.parts["normalizer"]:
        return old.with_parts(parts)

    known = {a.id: a for a in old.added} if old and parts["normalizer"] == old.parts["normalizer"] else {}
    same = {id for id in known if old and old.tokens[id] == tokens.get(id)}
    added = tuple(known[id] if id in same else _read_added(backend, id, token) for id, token in sorted(tokens.items()))
    specs = [token[:-1] for token in added]
    sizes = backend.get_vocab_size(with_added_tokens=False), backend.get_vocab_size(with_added_tokens=True)
    if old is not None:
        changed = {name: part for name, part in parts.items() if part != old.parts[name]}
        engine, fault = old.engine.changed(_json_of(changed), specs), old.model_fault
    else:
        engine, fault = _engine(backend.model.__getstate__(), sizes[0], _json_of(parts), specs)
    return _completed(Snapshot(engine, backend.model, mark, fault, parts, tokens, added, sizes))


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
    """The truncation and padding that a user set on a real backend. Calls leave none there."""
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
        + [AddedToken(a.content, **{flag: getattr(a, flag) for flag in _FLAGS}) for a in added]
    )
    backend.model = model


_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")


def _json_of(parts: Mapping[str, Part]) -> dict[str, bytes]:
    return {name: part if isinstance(part, bytes) else b"null" for name, part in parts.items()}


def _engine(model: bytes, size: int, parts: dict[str, bytes], added: list[Any]) -> tuple[Engine, str]:
    with BUILDING:
        try:
            engine = Engine(model, parts, added)
        except ValueError as error:
            return Engine(_EMPTY_MODEL, parts, added), f"its model cannot be read back from JSON ({error})"
    return engine, "" if engine.model_size() == size else "some of its tokens share an id, which JSON cannot hold"


def _completed(snapshot: Snapshot) -> Snapshot:
    reasons = [f"its {name} is Python code" for name, part in snapshot.parts.items() if not isinstance(part, bytes)]
    if snapshot.model_fault:
        reasons.append(snapshot.model_fault)
    if dict(snapshot.model_mark[0]).get("alpha"):
        reasons.append("its Unigram model samples")
    parts = {**snapshot.parts, "post_processor": b"null"}
    backends = tuple(build_backend(snapshot.model, parts, snapshot.added) for _ in range(2 if reasons else 0))
    if backends:
        backends[1].encode_special_tokens = True
    return dataclasses.replace(snapshot, foreign=" and ".join(reasons), backends=backends)


def _read_added(backend: Tokenizer, id: int, token: AddedToken) -> Added:
    def decoded(skip: bool) -> str:
        try:
            return str(Tokenizer.decode(backend, [id], skip_special_tokens=skip))
        except BaseException as error:
            if type(error).__name__ != "PanicException":
                reraise(error)
            return ""

    shown = backend.id_to_token(id)
    acts_special = token.special or (shown == token.content and decoded(True) != decoded(False))
    flags = token.single_word, token.lstrip, token.rstrip, token.normalized
    return Added(id, token.content, shown, *flags, acts_special, token.special)


def _model_mark(backend: Tokenizer) -> tuple[Any, ...]:
    """The model's settings and a sample of its behaviour, since reading all of it takes up to a second."""
    model, size = backend.model, backend.get_vocab_size(with_added_tokens=False)
    settings = tuple((name, getattr(model, name)) for name in _MODEL_SETTINGS if hasattr(model, name))
    sample = [model.id_to_token(id) or "" for id in range(size - 1, -1, -(size // 8 + 1))]
    try:
        random = any(value for name, value in settings if name in ("dropout", "alpha"))
        ids = [] if random else [token.id for token in model.tokenize("".join(sample)[:80])]
    except Exception:
        ids = []
    return settings, type(model), size, sample, ids


def _package_stops() -> bool:
    """Whether this release of tokenizers leaves the words past `max_length` out of the overflow."""
    backend = Tokenizer(models.WordLevel({"a": 0}, "a"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    backend.enable_truncation(1)
    return not backend.encode("a a").overflowing


set_package_stops(_package_stops())
