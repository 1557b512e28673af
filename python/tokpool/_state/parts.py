"""A backend's model, parts and options as plain values, and a backend built from those."""

import contextlib
import inspect
import json
from collections.abc import Iterable, Mapping
from typing import Any

from tokpool._state import sharing
from tokpool._state.added import Added, add_with_ids
from tokpool._state.package import Tokenizer, models
from tokpool._state.reporter import Reporter

PARTS = ("normalizer", "pre_tokenizer", "post_processor", "decoder")
# What transformers writes for each call. tokpool's calls neither read nor leave any on the common backend.
OPTIONS = ("truncation", "padding", "encode_special_tokens")
# The value of a key that has none.
ABSENT: Any = object()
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


def edit_like(part: Any, wanted: Any) -> bool:
    """Sets the fields of a part to another one's. False if that does not make the two equal."""
    for step, other in zip(sharing.steps(part), sharing.steps(wanted), strict=False):
        if type(step) is type(other) and read_part(step) != read_part(other):
            for field, _ in inspect.getmembers(type(step), inspect.isgetsetdescriptor):
                with contextlib.suppress(Exception):  # the package raises a bare one for a field that it lacks
                    setattr(step, field, getattr(other, field))
    return bool(read_part(part) == read_part(wanted))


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


def read_options(backend: Tokenizer) -> dict[str, Any]:
    """With all that others have put on the instance."""
    patches = {name: value for name, value in vars(backend).copy().items() if type(value) is not Reporter}
    return {name: getattr(backend, name) for name in OPTIONS} | patches


def get(backend: Tokenizer, key: str) -> Any:
    if key in PARTS:
        return read_part(getattr(backend, key))
    return getattr(backend, key) if key in (*OPTIONS, "model") else vars(backend).get(key, ABSENT)


def put(backend: Tokenizer, key: str, value: Any) -> None:
    if key in ("truncation", "padding"):
        getattr(backend, f"enable_{key}" if value else f"no_{key}")(**value or {})
    elif value is ABSENT:
        vars(backend).pop(key, None)
    else:
        setattr(backend, key, build_part(key, value) if key in PARTS else value)


def difference(before: Mapping[str, Any], after: Mapping[str, Any]) -> dict[str, Any]:
    """What to `put`."""
    after = dict.fromkeys(before, ABSENT) | dict(after)
    return {
        key: value for key, value in after.items() if value is not (old := before.get(key, ABSENT)) and value != old
    }
