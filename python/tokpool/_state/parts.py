"""A backend's model, parts and settings as plain values, and a backend built from those."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from tokpool._state import sharing
from tokpool._state.added import Added, add_with_ids
from tokpool._state.package import Tokenizer, models

PARTS = ("normalizer", "pre_tokenizer", "post_processor", "decoder")
EMPTY_MODEL = b'{"type":"WordLevel","vocab":{},"unk_token":""}'

# A part's JSON, or the object itself if it is written in Python.
Part = bytes | Any


def read_part(part: Any) -> Part:
    try:
        return b"null" if part is None else part.__getstate__()
    except Exception as error:
        # The package raises a bare Exception for Python code. Any other is a signal handler's.
        if type(error) is not Exception:
            raise
        return part


def mark(name: str, part: Any) -> list[Any]:
    """What changes when the part does, for one whose JSON is too large to compare or does not exist."""
    marks = []
    for step in sharing.steps(part):
        state = sharing.map_identity(step) or read_part(step)
        marks.append(state if isinstance(state, bytes) else sharing.address(name, step) or step)
    return marks


def build_part(name: str, part: Part) -> Any:
    if not isinstance(part, bytes):
        return part
    return getattr(Tokenizer.from_buffer(b'{"model":%b,"%b":%b}' % (EMPTY_MODEL, name.encode(), part)), name)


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
    add_with_ids(backend, added)
    return backend


def read_settings(backend: Tokenizer) -> dict[str, Any]:
    """The truncation and padding on a real backend, from its file or its user. Calls leave none there."""
    return {name: given for name in ("truncation", "padding") if (given := getattr(backend, name))}


def apply_settings(backend: Tokenizer, settings: Mapping[str, Any]) -> None:
    for name in ("truncation", "padding"):
        if name in settings:
            getattr(backend, f"enable_{name}")(**settings[name])
        else:
            getattr(backend, f"no_{name}")()
