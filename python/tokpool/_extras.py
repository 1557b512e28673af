"""The methods that tokpool adds. They come last in a tokenizer's bases, so the model's own class wins a name."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any, Literal, SupportsIndex, overload

from tokpool import _methods, _native
from tokpool._stream import StoppingStream, Stream, WindowStream


class Extras:
    __slots__ = ()

    def refresh(self: Any) -> None:
        """Read all of the backend again, for the few edits that tokpool cannot notice."""
        if self._enter_view() is None:
            self._write(self._published().shared.refresh)

    def decode_stream(
        self: Any,
        prompt_ids: Sequence[int] = (),
        skip_special_tokens: bool = False,
        *,
        stop: Iterable[str] | None = None,
    ) -> Stream:
        """An object whose `step(id_or_ids)` returns the new text, and whose `finish()` returns the rest.

        The text ends before the first of the `stop` strings, which is then the stream's `stopped`.
        """
        published, stops = self._published(), _stops(stop)
        native = _methods.serves(published, "decode") and published.reading.engine.stream(
            prompt_ids, skip_special_tokens
        )
        stream: Stream = native or WindowStream(self, prompt_ids, skip_special_tokens)
        return StoppingStream(stream, stops) if stops else stream

    def truncate_text(self: Any, text: str, max_tokens: int, side: Literal["right", "left"] = "right") -> str:
        """The start of `text`, or with "left" its end, that encodes to at most `max_tokens` without special tokens."""
        if not isinstance(text, str):
            raise TypeError(f"text must be a str, not {type(text).__name__}")
        if not hasattr(max_tokens, "__index__"):
            raise TypeError(f"max_tokens must be an int, not {type(max_tokens).__name__}")
        if (max_tokens := operator.index(max_tokens)) < 0:
            raise ValueError(f"max_tokens must be 0 or more, not {max_tokens}")
        if side not in ("right", "left"):
            raise ValueError(f"side must be 'right' or 'left', not {side!r}")

        def part(chars: int) -> str:
            return text[:chars] if side == "right" else text[max(len(text) - chars, 0) :]

        def count(text: str, **truncation: Any) -> int:
            return len(self.encode(text, add_special_tokens=False, verbose=False, **truncation))

        # A part can have more tokens than the whole, so the whole is asked first. Truncation stops that early.
        if count(text, truncation=True, max_length=min(max_tokens + 1, 2**62)) <= max_tokens:
            return text
        fitting, exceeding = 0, min(4 * max_tokens + 8, len(text))
        while exceeding < len(text) and count(part(exceeding)) <= max_tokens:
            fitting, exceeding = exceeding, min(2 * exceeding, len(text))
        while exceeding - fitting > 1:
            middle = (fitting + exceeding) // 2
            fitting, exceeding = (middle, exceeding) if count(part(middle)) <= max_tokens else (fitting, middle)
        return part(fitting)

    @overload
    def token_bytes(self, id_or_ids: Sequence[int]) -> list[bytes]: ...
    @overload
    def token_bytes(self, id_or_ids: int) -> bytes: ...
    @overload
    def token_bytes(self, id_or_ids: SupportsIndex | Iterable[SupportsIndex]) -> Any: ...
    def token_bytes(self: Any, id_or_ids: Any) -> Any:
        """The bytes that a token adds to the middle of a text, or for several, a list of those."""
        single = getattr(id_or_ids, "ndim", 0) == 0 and hasattr(id_or_ids, "__index__")
        ids, reading = _native.checked_ids([id_or_ids] if single else id_or_ids, "id_or_ids"), self._published().reading
        found = None if reading.foreign or reading.decode_patch else reading.engine.token_bytes(ids)
        if found is None:
            found = _bytes_between_letters(self, ids)
        return found[0] if single else found


def _stops(stop: Any) -> list[str]:
    if stop is None:
        return []
    stops = list(stop) if isinstance(stop, Iterable) and not isinstance(stop, str) else [stop]
    if not all(isinstance(each, str) for each in stops):
        raise TypeError(f"stop must be a str or a list of str, not {stop!r}")
    if "" in stops:
        raise ValueError("stop must not hold an empty string")
    return stops


def _bytes_between_letters(tokenizer: Any, ids: list[int]) -> list[bytes]:
    """For decoders that look at neighbouring tokens: what each token changes in a text of two others."""

    def decoded(*between: int) -> str:
        return str(tokenizer.decode([*first, *between, *last], clean_up_tokenization_spaces=False))

    first, last = (tokenizer.encode(letter, add_special_tokens=False) for letter in "ab")
    without = decoded()
    texts = [decoded(id) for id in ids]
    starts = [max(end for end in range(len(without) or 1) if text.startswith(without[:end])) for text in texts]
    return [
        text[start : len(text) - (len(without) - start)].encode() for text, start in zip(texts, starts, strict=True)
    ]
