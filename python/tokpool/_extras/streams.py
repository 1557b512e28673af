"""`decode_stream`: its arguments, and the decoding of those tokenizers that native code has no table for."""

import difflib
from collections.abc import Iterable, Sequence
from typing import Any

from tokpool import _native

# Ids kept as context. The window is cut back to this when it has doubled.
_CONTEXT = 16
# The most ids that an unfinished character can take.
_UNFINISHED = 3


def new(tokenizer: Any, prompt_ids: Sequence[int], skip: bool, stop: Any, include_stop: bool) -> _native.DecodeStream:
    plan, (strings, ids) = _native.plan(tokenizer), _stops(stop)
    has_table = "decode" not in plan.reasons and plan.engine.has_decoding_table
    window = None if has_table else _Window(tokenizer, prompt_ids, skip)
    return _native.new_stream(plan, window, prompt_ids, skip, strings, ids, include_stop)


def _stops(stop: Any) -> tuple[list[str], list[Any]]:
    if stop is None:
        return [], []
    is_several = isinstance(stop, Iterable) and not isinstance(stop, str | bytes) and getattr(stop, "ndim", 1) > 0
    stops = list(stop) if is_several else [stop]
    strings, ids = ([each for each in stops if isinstance(each, str) is kind] for kind in (True, False))
    if not all(hasattr(each, "__index__") and not isinstance(each, bool) for each in ids):
        raise TypeError(f"stop must be a str, a token id or a list of those, not {stop!r}")
    if "" in strings:
        raise ValueError("stop must not hold an empty string")
    return strings, ids


class _Window:
    """Decodes the last few ids with the tokenizer's own `decode`, and returns what is new.

    It is for classes with a `decode` of their own, and decoders that look at neighbouring tokens.
    """

    def __init__(self, tokenizer: Any, prompt_ids: Sequence[int], skip_special_tokens: bool) -> None:
        self._tokenizer, self._skip = tokenizer, skip_special_tokens
        self._skipped = set(tokenizer.all_special_ids) if skip_special_tokens else set()
        self._window: list[int] = []
        self._text, self._sent, self._unsure = "", 0, 0
        # The start of the text that has been returned, as it read then.
        self._returned = ""
        # How many of the last ids have each only added replacement characters.
        self._broken = 0
        ids = _native.checked_ids(prompt_ids, "prompt_ids")
        context = [id for id, before in zip(ids, [None, *ids], strict=False) if not self._repeats_nothing(before, id)]
        for id in context[-4 * _CONTEXT :]:
            self(id)
        # Replacement characters at the prompt's end. They go out only if later ids complete them.
        self._unsure = len(self._text) - self._sent

    def __call__(self, id: int | None) -> str:
        """The text that the id completes, or for None, what is still held back."""
        if id is None:
            return self._take(len(self._text))
        if not (self._window and self._repeats_nothing(self._window[-1], id)):
            self._window.append(id)
        before, self._text = self._text, self._decode(self._window)
        whole = len(self._text.rstrip("\ufffd"))
        if not self._text.startswith(self._returned) and self._text.count("\ufffd") <= self._returned.count("\ufffd"):
            self._follow_rewritten_text()
        if whole == len(self._text) or len(self._text) < len(before):
            self._broken = 0
        else:
            self._broken += len(self._text) > len(before)
        # With byte tokens, one unfinished character turns their whole run into replacement characters.
        is_invalid = self._broken > _UNFINISHED
        new = self._take(max(whole, len(self._text) - _UNFINISHED) if is_invalid else whole)
        if len(self._window) >= (4 if self._broken else 2) * _CONTEXT:
            self._shorten()
        if not self._text.endswith("\ufffd") or is_invalid:
            self._returned = self._text[: self._sent]
        return new

    def _follow_rewritten_text(self) -> None:
        """A class's own `decode` may shorten or change what it gave before. The new text starts after what is left."""
        *left, _ = difflib.SequenceMatcher(None, self._returned, self._text, autojunk=False).get_matching_blocks()
        self._sent = left[-1].b + left[-1].size if left else 0

    def _repeats_nothing(self, before: int | None, id: int) -> bool:
        """A run of ids that are skipped or unknown must not push the context out."""
        return before is not None and all(
            i in self._skipped or self._tokenizer.convert_ids_to_tokens(i) is None for i in (id, before)
        )

    def _take(self, end: int) -> str:
        new, self._sent = self._text[self._sent : end], max(self._sent, end)
        unchanged = min(self._unsure, len(new) - len(new.lstrip("\ufffd")))
        self._unsure = self._unsure - unchanged if unchanged == len(new) else 0
        return new[unchanged:]

    def _shorten(self) -> None:
        # Prefer a start that is not inside a character.
        for keep in range(_CONTEXT, _CONTEXT + _UNFINISHED + 1):
            text = self._decode(self._window[-keep:])
            if not text.startswith("\ufffd") or self._text.endswith(text):
                break
        self._sent = max(0, self._sent - len(self._text) + len(text))
        self._window, self._text, self._returned = self._window[-keep:], text, text[: self._sent]

    def _decode(self, ids: list[int]) -> str:
        return str(self._tokenizer.decode(ids, skip_special_tokens=self._skip, clean_up_tokenization_spaces=False))
