"""Turns a tokenizer's backend and class into the state that calls read. `_state.py` says when that is done again."""

from typing import Any

from tokpool._fingerprints.survey import NATIVE, Survey, watched
from tokpool._native import Published
from tokpool._state.reading import Reading
from tokpool._state.shared import Shared, attributes_of, warn_once


def shared_of(tokenizer: Any) -> Shared | None:
    """None before the tokenizer has a backend. Not for a view."""
    shared: Shared | None = object.__getattribute__(tokenizer, "_tokpool_shared")
    return shared


def attach(tokenizer: Any, shared: Shared) -> None:
    """The caller holds the lock."""
    if earlier := shared_of(tokenizer):
        earlier.tokenizers.pop(id(tokenizer), None)
    object.__setattr__(tokenizer, "_tokpool_shared", shared)
    attributes_of(tokenizer)["_tokenizer"] = shared.backend
    shared.tokenizers[id(tokenizer)] = tokenizer
    # Whoever gave the backend may still hold it, and a count of references that is under way has missed this one.
    shared.version.advance()


def read_state(tokenizer: Any, earlier: Published | None) -> Published | None:
    attributes, shared = attributes_of(tokenizer), shared_of(tokenizer)
    if "_tokenizer" not in attributes:
        return None
    if shared is None or attributes["_tokenizer"] is not shared.backend:
        attach(tokenizer, shared := Shared.of(attributes["_tokenizer"]))
    reading = shared.read()
    shared.warn_if_slow(reading, attributes.get("name_or_path") or type(tokenizer).__name__)
    if earlier is not None and earlier.survey.describes(type(tokenizer), attributes):
        return state_of(shared, reading, earlier.survey)
    survey = Survey(NATIVE, type(tokenizer), watched(attributes))
    if any(hindrance.installed for hindrance in survey.hindrances.values()):
        warn_once("This release of transformers has code that tokpool does not know, so some calls are slower")
    return state_of(shared, reading, survey)


def state_of(shared: Shared, reading: Reading, survey: Survey) -> Published:
    reasons = dict.fromkeys(NATIVE, reading.engine_fault) if reading.engine_fault else survey.reasons
    if reading.decode_patch:
        reasons = dict.fromkeys(("decode", "batch_decode"), "the tokenizer overrides decode") | reasons
    return Published(shared, reading, survey, reasons)


def compare(tokenizer: Any, published: Published, scope: int) -> tuple[bool, bool]:
    """As `Shared.compare`, for a tokenizer that may have been given another backend through `__dict__`."""
    matches, settled = published.shared.compare(published.reading, scope)
    return matches and attributes_of(tokenizer).get("_tokenizer") is published.shared.backend, settled
