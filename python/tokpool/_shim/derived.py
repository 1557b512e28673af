"""Attributes that only repeat the model, such as Qwen's `_vocab` and `_merges`, kept as a way to make them again.

They take several times the engine's memory, and seconds of each pickle that `datasets` fingerprints.
"""

import json
from typing import Any

from tokpool._native import Engine
from tokpool._shim.classes import deep_copies
from tokpool._stored import stored

# In a tokenizer's `__dict__`, a dict of `Derived` by the name of the attribute.
KEY = "_tokpool_derived"
# Large arguments that model classes keep after their constructor and never change.
VOCABULARY = ("_vocab", "_merges", "_vocab_scores")
_PAIRS = {"merges as tuples": tuple, "merges as lists": list}


class Derived:
    def __init__(self, engine: Any, form: str) -> None:
        """Pickles hold the form: "vocab", or a key of `_PAIRS`."""
        self.engine, self.form = engine, form
        self._made: dict[str, Any] = {}

    def value(self) -> Any:
        if not self._made:
            made = self.engine.get_vocab(False) if self.form == "vocab" else self.engine.merges(_PAIRS[self.form])
            self._made.setdefault("value", made)
        return self._made["value"]

    def form_in(self, engine: Engine) -> str | None:
        """Whoever has read the value may have changed it, and the model may be another by now."""
        return self.form if not self._made and self.engine.shares_model(engine) else _form(self.value(), engine)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Derived":
        new = Derived(self.engine, self.form)
        new._made = deep_copies(self._made, memo)
        return new

    def __reduce__(self) -> tuple[Any, ...]:
        """For code that pickles a tokenizer's `__dict__`, as `datasets` does for its fingerprint."""
        if self.engine is not None and (form := self.form_in(self.engine)):
            return _of_model, (self.engine.model_json(), form)
        return _of_value, (self.value(),)


@stored
def _of_model(model: bytes, form: str) -> Derived:
    found = json.loads(model)
    return _of_value(found["vocab"] if form == "vocab" else list(map(_PAIRS[form], found["merges"])))


@stored
def _of_value(value: Any) -> Derived:
    derived = Derived(None, "")
    derived._made["value"] = value
    return derived


def _form(value: Any, engine: Engine) -> str | None:
    if type(value) is dict and value:
        return "vocab" if engine.has_vocab(value) else None
    if type(value) is list and value:
        return next((form for form, pair in _PAIRS.items() if engine.has_merges(value, pair)), None)
    return None


def shrink(attributes: dict[str, Any], engine: Engine) -> None:
    forms = {name: form for name in VOCABULARY if (form := _form(attributes.get(name), engine))}
    if forms:
        attributes[KEY] = attributes.get(KEY, {}) | {name: Derived(engine, form) for name, form in forms.items()}
        for name in forms:
            del attributes[name]


def expanded(attributes: dict[str, Any]) -> dict[str, Any]:
    """As a plain tokenizer has them."""
    derived = {name: each.value() for name, each in attributes.get(KEY, {}).items()}
    return derived | {name: value for name, value in attributes.items() if name != KEY}


def to_store(attributes: dict[str, Any], engine: Engine) -> tuple[dict[str, Any], dict[str, str]]:
    """The attributes that a pickle must hold, and the forms of the others."""
    kept, forms = {name: value for name, value in attributes.items() if name != KEY}, {}
    for name, derived in attributes.get(KEY, {}).items():
        if name not in kept and (form := derived.form_in(engine)):
            forms[name] = form
        elif name not in kept:
            kept[name] = derived.value()
    return kept, forms
