"""The types of what tokpool returns. transformers is imported only by a type checker."""

import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, NotRequired, TypedDict, overload

from tokpool import _native


class Info(TypedDict):
    """A tokenizer that is not tokpool's has only the first two."""

    path: Literal["fast", "general", "python", "tiktoken", "transformers"]
    reason: str
    native_calls: NotRequired[bool]
    native_decoding: NotRequired[bool]
    native_templates: NotRequired[bool]
    slow_calls: NotRequired[dict[str, int]]
    texts_encoded: NotRequired[int]
    tokens_encoded: NotRequired[int]
    tokens_decoded: NotRequired[int]
    word_cache_bytes: NotRequired[int]
    chat_cache_bytes: NotRequired[int]
    chat_cache_capacity: NotRequired[int]
    batch_threads: NotRequired[int]


class EncodedChat:
    """What `encode_chat` returns. The replies are found when they are first read."""

    __module__ = "tokpool"
    __slots__ = ("_replies", "ids", "messages")

    def __init__(self, ids: list[int], messages: list[Any], replies: "_Replies") -> None:
        self.ids, self.messages, self._replies = ids, messages, replies

    @property
    def replies(self) -> list[tuple[int, int]]:
        """The start and the end in `ids` of each of the assistant's messages."""
        found = self._replies
        if callable(found):
            try:
                found = found()
            except ValueError as error:
                found = str(error)
            self._replies = found
        if isinstance(found, str):
            raise ValueError(f"the assistant's replies cannot be determined: {found}")
        return found

    @property
    def assistant_mask(self) -> list[int]:
        """For each id, 1 inside a reply and 0 elsewhere."""
        mask = [0] * len(self.ids)
        for start, end in self.replies:
            mask[start:end] = [1] * (end - start)
        return mask

    def __reduce__(self) -> tuple[Any, ...]:
        with contextlib.suppress(ValueError):
            _ = self.replies
        return EncodedChat, (self.ids, self.messages, self._replies)

    def __repr__(self) -> str:
        return f"<EncodedChat of {len(self.messages)} messages in {len(self.ids)} tokens>"


# The replies, why they cannot be found, or how to find them.
_Replies = list[tuple[int, int]] | str | Callable[[], list[tuple[int, int]]]

if TYPE_CHECKING:
    from transformers import BatchEncoding, PreTrainedTokenizerFast

    from tokpool._extras import Extras

    class Tokenizer(PreTrainedTokenizerFast, Extras):
        # transformers' own would let any misspelling pass. These are the names that it serves on every model.
        __getattr__: None  # type: ignore[misc]
        bos_token: str | None
        eos_token: str | None
        unk_token: str | None
        sep_token: str | None
        pad_token: str | None
        cls_token: str | None
        mask_token: str | None
        bos_token_id: int | None
        eos_token_id: int | None
        unk_token_id: int | None
        sep_token_id: int | None
        pad_token_id: int | None
        cls_token_id: int | None
        mask_token_id: int | None
        extra_special_tokens: list[str]
        extra_special_tokens_ids: list[int]

        # A decorator hides the types of these two in transformers.
        def __call__(self, *args: Any, **kwargs: Any) -> BatchEncoding: ...
        @overload
        def encode(self, *args: Any, return_tensors: str, **kwargs: Any) -> Any: ...
        @overload
        def encode(self, *args: Any, **kwargs: Any) -> list[int]: ...
        def encode(self, *args: Any, **kwargs: Any) -> Any: ...

else:

    class Tokenizer(_native.Handle):
        """What every tokpool tokenizer is an instance of, beside its model's own class."""

        __module__ = "tokpool"
        __slots__ = ()

        def __init__(self, *args: object, **kwargs: object) -> None:
            raise TypeError("a tokpool.Tokenizer is made by tokpool.from_pretrained or tokpool.wrap")
