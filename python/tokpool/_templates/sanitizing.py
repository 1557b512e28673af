"""`sanitize_control_tokens`, by transformers' own functions, which run only on what holds a control token."""

import functools
import types
from typing import Any

from transformers import BatchEncoding
from transformers.utils import chat_template_utils as utils

from tokpool import _native

# Sanitizers that one state of a tokenizer keeps, each for one template.
_MOST = 64


def markers() -> tuple[str, ...]:
    """What transformers puts around a control token in a message, if this release does."""
    return tuple(
        getattr(utils, name) for name in ("_CONTROL_TOKEN_START", "_CONTROL_TOKEN_END") if hasattr(utils, name)
    )


class Sanitizer:
    def __init__(self, tokenizer: Any, source: str) -> None:
        controls = tokenizer._get_control_tokens(source)
        self._pattern = utils._get_control_token_patterns(controls)[0]
        self._markers = markers()
        self._controls = _native.Controls([*controls, *self._markers])
        # transformers' function asks this of the tokenizer. On a view, no call counts as a slow one.
        view = _native.view(tokenizer)
        self._answers = {
            "added_tokens_encoder": view.added_tokens_encoder,
            "_encode_without_added_tokens": functools.lru_cache(1024)(_as_text(view)),
        }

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
        if any(marker in text for marker in self._markers):
            own = {"encode": tokenizer.encode, "convert_tokens_to_ids": tokenizer.convert_tokens_to_ids}
            ids = utils.encode_marked_chat(types.SimpleNamespace(**self._answers, **own), text)
        else:
            ids = tokenizer.encode(text, add_special_tokens=False)
        names = tokenizer.model_input_names
        if not ids or names[0] != "input_ids":
            return None
        return BatchEncoding(
            {"input_ids": ids} | ({"attention_mask": [1] * len(ids)} if "attention_mask" in names else {})
        )


def _as_text(view: Any) -> Any:
    """A view serves one thread, so each call takes a new one."""
    return lambda text: _native.view(view)._encode_without_added_tokens(text)
