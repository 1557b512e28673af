"""The search behind `truncate_text`. Places count characters from the end of the text that is kept."""

import operator
from typing import Any

# What a cut does to the tokens beside it reaches far less than this many tokens back.
_MARGIN = 64
_ATTEMPTS = 6


def checked_budget(max_tokens: Any) -> int:
    if not hasattr(max_tokens, "__index__"):
        raise TypeError(f"max_tokens must be an int, not {type(max_tokens).__name__}")
    if (budget := operator.index(max_tokens)) < 0:
        raise ValueError(f"max_tokens must be 0 or more, not {budget}")
    return budget


class Cutter:
    def __init__(self, tokenizer: Any, text: str, side: str) -> None:
        self._tokenizer, self._text, self._side = tokenizer, text, side

    def longest(self, budget: int) -> str:
        # A part can have more tokens than the whole, so the whole is asked first. Truncation stops that early.
        ids = self._ids(self._text, truncation=True, max_length=min(budget + 1, 2**62))
        if len(ids) <= budget:
            return self._text
        near = self._near_the_cut(ids, budget) if budget > 4 * _MARGIN else None
        return self._part(0, self._search(0, budget) if near is None else near)

    def _near_the_cut(self, ids: list[int], budget: int) -> int | None:
        """Searches from an anchor shortly before the cut, so that each try encodes little. None if that fails."""
        before = budget - _MARGIN
        kept = ids[:before] if self._side == "right" else ids[-before:]
        anchor = min(len(self._tokenizer.decode(kept, clean_up_tokenization_spaces=False)), len(self._text))
        for _ in range(_ATTEMPTS):
            end = self._search(anchor, budget - before)
            after, assumed = self._count(anchor, end), before
            before = self._count(0, end) - after
            if before == assumed and after >= _MARGIN // 2 and end + 1 < len(self._text):
                return end
            if before > budget - _MARGIN // 2:
                anchor = max(anchor - 2 * (before - budget + _MARGIN) * anchor // before, 0)
                before = budget - _MARGIN
        return None

    def _search(self, start: int, budget: int) -> int:
        """An end up to which the text from `start` fits, while with one more character it does not."""
        fitting, exceeding = start, min(start + 4 * budget + 8, len(self._text))
        while exceeding < len(self._text) and self._count(start, exceeding) <= budget:
            fitting, exceeding = exceeding, min(2 * exceeding - start, len(self._text))
        while exceeding - fitting > 1:
            middle = (fitting + exceeding) // 2
            fitting, exceeding = (middle, exceeding) if self._count(start, middle) <= budget else (fitting, middle)
        return fitting

    def _part(self, start: int, end: int) -> str:
        text = self._text
        return text[start:end] if self._side == "right" else text[len(text) - end : len(text) - start]

    def _count(self, start: int, end: int) -> int:
        return len(self._ids(self._part(start, end)))

    def _ids(self, text: str, **truncation: Any) -> list[int]:
        options = {"add_special_tokens": False, "return_attention_mask": False, "verbose": False}
        ids: list[int] = self._tokenizer(text, **options, **truncation)["input_ids"]
        return ids
