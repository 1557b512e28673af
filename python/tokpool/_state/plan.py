"""Turns a tokenizer's backend and class into the state that calls read. `_state.py` says when that is done again."""

from typing import Any

from tokpool._fingerprints.check import NATIVE, CodeCheck, watched
from tokpool._native import Plan
from tokpool._state.shared import SharedBackend, attributes_of, warn_once
from tokpool._state.snapshot import Snapshot


def shared_of(tokenizer: Any) -> SharedBackend | None:
    """None before the tokenizer has a backend. Not for a view."""
    shared: SharedBackend | None = object.__getattribute__(tokenizer, "_tokpool_shared")
    return shared


def attach(tokenizer: Any, shared: SharedBackend) -> None:
    """The caller holds the lock."""
    if earlier := shared_of(tokenizer):
        earlier.tokenizers.pop(id(tokenizer), None)
    object.__setattr__(tokenizer, "_tokpool_shared", shared)
    attributes_of(tokenizer)["_tokenizer"] = shared.backend
    shared.tokenizers[id(tokenizer)] = tokenizer
    # Whoever gave the backend may still hold it, and a count of references that is under way has missed this one.
    shared.version.advance()


def read_plan(tokenizer: Any, earlier: Plan | None) -> Plan | None:
    attributes, shared = attributes_of(tokenizer), shared_of(tokenizer)
    if "_tokenizer" not in attributes:
        return None
    if shared is None or attributes["_tokenizer"] is not shared.backend:
        attach(tokenizer, shared := SharedBackend.of(attributes["_tokenizer"]))
    snapshot = shared.read()
    shared.warn_if_slow(snapshot, attributes.get("name_or_path") or type(tokenizer).__name__)
    if earlier is not None and earlier.code_check.describes(type(tokenizer), attributes):
        return plan_of(shared, snapshot, earlier.code_check)
    code_check = CodeCheck(NATIVE, type(tokenizer), watched(attributes))
    if any(code.installed for code in code_check.unknown.values()):
        warn_once("This release of transformers has code that tokpool does not know, so some calls are slower")
    return plan_of(shared, snapshot, code_check)


def plan_of(shared: SharedBackend, snapshot: Snapshot, code_check: CodeCheck) -> Plan:
    reasons = dict.fromkeys(NATIVE, snapshot.engine_fault) if snapshot.engine_fault else code_check.reasons
    if snapshot.decode_patch:
        reasons = dict.fromkeys(("decode", "batch_decode"), "the tokenizer overrides decode") | reasons
    return Plan(shared, snapshot, code_check, reasons)


def compare(tokenizer: Any, plan: Plan, scope: int) -> tuple[bool, bool]:
    """As `SharedBackend.compare`, for a tokenizer that may have been given another backend through `__dict__`."""
    matches, settled = plan.shared.compare(plan.snapshot, scope)
    return matches and attributes_of(tokenizer).get("_tokenizer") is plan.shared.backend, settled
