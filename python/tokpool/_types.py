"""The types of what tokpool returns. transformers is imported only by a type checker."""

from typing import TYPE_CHECKING, Any, Literal, NotRequired, TypedDict, overload

from tokpool import _native


class Info(TypedDict):
    """A tokenizer that is not tokpool's has only the first two."""

    path: Literal["fast", "general", "python", "transformers"]
    reason: str
    native_calls: NotRequired[bool]
    native_decoding: NotRequired[bool]
    slow_calls: NotRequired[dict[str, int]]
    word_cache_bytes: NotRequired[int]
    chat_cache_bytes: NotRequired[int]
    chat_cache_capacity: NotRequired[int]
    batch_threads: NotRequired[int]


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
