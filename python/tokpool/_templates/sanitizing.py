"""`sanitize_control_tokens`, by transformers' own functions, which run only on what holds a control token."""

import functools
import inspect
import types
from typing import Any

import transformers
from transformers import BatchEncoding
from transformers.utils import chat_template_utils as utils

from tokpool import _native

# Sanitizers that one state of a tokenizer keeps, each for one template.
_MOST = 64
_MOST_TEXTS = 1024


# What transformers puts around a control token in a message, if this release does.
_MARKS = tuple(getattr(utils, name) for name in ("_CONTROL_TOKEN_START", "_CONTROL_TOKEN_END") if hasattr(utils, name))


def has_marks(text: str) -> bool:
    return not text.isascii() and any(mark in text for mark in _MARKS)


def refuse_if_ignored(tokenizer: Any, options: dict[str, Any]) -> None:
    """An older release takes the argument for a template variable, and lets a message forge a turn."""
    if _MARKS or not (tokenizer.chat_template or options.get("chat_template")):
        return
    name = "sanitize_control_tokens"
    by_default = options.get("tokenize", True) and getattr(tokenizer, name, tokenizer.init_kwargs.get(name))
    is_asked = by_default if options.get(name) is None else options[name]
    if is_asked and name not in inspect.signature(type(tokenizer).apply_chat_template).parameters:
        raise NotImplementedError(
            f"{name} needs transformers 5.20 or later, and {transformers.__version__} would ignore it"
        )


class Sanitizer:
    def __init__(self, tokenizer: Any, source: str) -> None:
        controls = tokenizer._get_control_tokens(source)
        self._pattern = utils._get_control_token_patterns(controls)[0]
        self._controls = _native.Controls([*controls, *_MARKS])
        self._added = tokenizer.added_tokens_encoder
        self._as_text: dict[str, list[int]] = {}

    @classmethod
    def of(cls, tokenizer: Any, source: str) -> "Sanitizer":
        kept, chosen = _native.plan(tokenizer).memo, tokenizer.chat_control_tokens
        key = cls, source, None if chosen is None else tuple(chosen)
        if (found := kept.get(key)) is None:
            if len(kept) >= _MOST:
                kept.clear()
            found = kept[key] = cls(tokenizer, source)
        return found

    def mark(self, value: Any) -> Any:
        if self._controls.are_absent(value):
            return value
        if type(value) is list:
            return [self.mark(item) for item in value]
        return utils.mark_control_tokens(value, self._pattern)

    def encode(self, tokenizer: Any, text: str) -> BatchEncoding | None:
        """`tokenizer(text, sanitize_control_tokens=True)` with no other option, or None where that is unusual."""
        if has_marks(text):
            # All that transformers' function asks of a tokenizer.
            answers = types.SimpleNamespace(
                encode=tokenizer.encode,
                convert_tokens_to_ids=tokenizer.convert_tokens_to_ids,
                added_tokens_encoder=self._added,
                _encode_without_added_tokens=functools.partial(self._encode_as_text, tokenizer),
            )
            ids = utils.encode_marked_chat(answers, text)
        else:
            ids = tokenizer.encode(text, add_special_tokens=False)
        names = tokenizer.model_input_names
        if not ids or names[0] != "input_ids":
            return None
        return BatchEncoding(
            {"input_ids": ids} | ({"attention_mask": [1] * len(ids)} if "attention_mask" in names else {})
        )

    def _encode_as_text(self, tokenizer: Any, text: str) -> list[int]:
        if (ids := self._as_text.get(text)) is None:
            if len(self._as_text) >= _MOST_TEXTS:
                self._as_text.clear()
            ids = self._as_text[text] = tokenizer._encode_without_added_tokens(text)
        return ids
