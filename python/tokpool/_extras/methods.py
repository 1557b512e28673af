"""The methods that tokpool adds. They come last in a tokenizer's bases, so the model's own class wins a name."""

import functools
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal, SupportsIndex, overload

from transformers import PreTrainedTokenizerBase

from tokpool import _native
from tokpool._extras import streams, truncating
from tokpool._extras.chats.encoding import encode_chat
from tokpool._extras.chats.result import EncodedChat
from tokpool._fingerprints.graph import look_for_edited_functions

if TYPE_CHECKING:
    import pyarrow


class Extras:
    __slots__ = ()

    def refresh(self: Any) -> None:
        """Read all of the backend and of the code again, for the few edits that tokpool cannot notice."""
        look_for_edited_functions()
        _native.write(self, _native.plan(self).shared.refresh)

    def decode_stream(
        self: Any,
        prompt_ids: Sequence[int] = (),
        skip_special_tokens: bool = False,
        *,
        stop: str | int | Iterable[str | int] | None = None,
        include_stop: bool = False,
    ) -> _native.DecodeStream:
        """An object whose `step(id_or_ids)` returns the new text, and whose `finish()` returns the rest.

        The text ends at the first of the strings and token ids in `stop`, which is then the stream's `stopped`.
        """
        return streams.new(self, prompt_ids, skip_special_tokens, stop, include_stop)

    def encode_chat(self: Any, messages: Iterable[Any], *, max_tokens: int | None = None, **kwargs: Any) -> EncodedChat:
        """`apply_chat_template`'s ids for one conversation, and the places of the assistant's replies in them.

        With `max_tokens`, the oldest turns are dropped until it fits. Leading system messages stay.
        """
        return encode_chat(self, messages, kwargs | {"max_tokens": max_tokens})

    def encode_arrow(self: Any, column: Any, **options: Any) -> "pyarrow.Table":
        """A table with `input_ids` for a column or a table of texts, and for chats, with `assistant_masks` too."""
        from tokpool._extras.columns import sources

        return sources.encode(self, column, options)

    def truncate_text(self: Any, text: str, max_tokens: int, side: Literal["right", "left"] = "right") -> str:
        """The start of `text`, or with "left" its end, that encodes to at most `max_tokens` without special tokens."""
        if not isinstance(text, str):
            raise TypeError(f"text must be a str, not {type(text).__name__}")
        max_tokens = truncating.checked_budget(max_tokens)
        if side not in ("right", "left"):
            raise ValueError(f"side must be 'right' or 'left', not {side!r}")
        return truncating.Cutter(self, text, side).longest(max_tokens)

    @overload
    def token_bytes(self, id_or_ids: Sequence[int]) -> list[bytes]: ...
    @overload
    def token_bytes(self, id_or_ids: int) -> bytes: ...
    @overload
    def token_bytes(self, id_or_ids: SupportsIndex | Iterable[SupportsIndex]) -> Any: ...
    def token_bytes(self: Any, id_or_ids: Any) -> Any:
        """The bytes that a token adds to the middle of a text, or for several, a list of those."""
        single = getattr(id_or_ids, "ndim", 0) == 0 and hasattr(id_or_ids, "__index__")
        if isinstance(id_or_ids, Iterable) and not hasattr(id_or_ids, "__getitem__"):
            id_or_ids = list(id_or_ids)
        ids, snapshot = (
            _native.checked_ids([id_or_ids] if single else id_or_ids, "id_or_ids"),
            _native.plan(self).snapshot,
        )
        found = None if snapshot.engine_fault else snapshot.engine.token_bytes(ids)
        if found is None:
            found = _bytes_between_letters(self, ids)
        elif snapshot.decode_patch:
            found = [_patched(self, *each) for each in zip(ids, found, strict=True)]
        return found[0] if single else found

    # What `encode_chat` asks of each kind of tokenizer.

    def _tokpool_memo(self) -> dict[Any, Any]:
        """It is emptied when the tokenizer changes."""
        return _native.plan(self).memo

    def _tokpool_added_tokens(self: Any) -> tuple[str, ...]:
        return tuple(token for token in self.get_added_vocab() if token.strip())

    def _tokpool_spelling(self: Any, ids: list[int]) -> _native.Engine | dict[int, bytes]:
        snapshot = _native.plan(self).snapshot
        if snapshot.engine.has_decoding_table and not snapshot.engine_fault:
            return snapshot.engine  # type: ignore[no-any-return]
        return dict(zip(unique := list(set(map(int, ids))), Extras.token_bytes(self, unique), strict=True))

    def _tokpool_chats(self: Any, chats: list[Any], options: dict[str, Any]) -> list[list[int]]:
        encode = functools.partial(self.apply_chat_template, tokenize=True, return_dict=False, **options)
        # An override need not take a batch.
        takes_batch = type(self).apply_chat_template is PreTrainedTokenizerBase.apply_chat_template
        rows: list[list[int]] = encode(chats) if takes_batch and len(chats) > 1 else list(map(encode, chats))
        return rows

    def _tokpool_chat_text(self: Any, messages: list[Any], options: dict[str, Any]) -> str:
        text: str = self.apply_chat_template(messages, tokenize=False, **options)
        return text


def _patched(tokenizer: Any, id: int, own: bytes) -> bytes:
    """A patch of `decode` sees text, in which each part of a character is U+FFFD. Those parts are put back."""
    parts = re.findall("[\udc80-\udcff]+", own.decode(errors="surrogateescape"))
    text = _bytes_between_letters(tokenizer, [id])[0].decode()
    restored = re.sub("\ufffd+", lambda found: parts.pop(0) if parts else found[0], text)
    return restored.encode(errors="surrogateescape")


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
