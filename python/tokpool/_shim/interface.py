"""The type of what tokpool returns. transformers is imported only by a type checker."""

# mypy: disable-error-code="overload-overlap"

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, overload

from tokpool import _native

Chat = Sequence[Mapping[str, Any]]


if TYPE_CHECKING:
    from transformers import BatchEncoding, PreTrainedTokenizerFast

    from tokpool._extras.methods import Extras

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

        # transformers' own types are hidden by a decorator, or are a union that every caller would have to narrow.
        @overload
        def __call__(self, *args: Any, return_tensors: str, **kwargs: Any) -> BatchEncoding: ...
        @overload
        def __call__(self, *args: Any, return_offsets_mapping: Literal[True], **kwargs: Any) -> BatchEncoding: ...
        @overload
        def __call__(self, *args: Any, return_overflowing_tokens: Literal[True], **kwargs: Any) -> BatchEncoding: ...
        @overload
        def __call__(self, *args: Any, is_split_into_words: Literal[True], **kwargs: Any) -> BatchEncoding: ...
        @overload
        def __call__(self, text: str, *args: Any, **kwargs: Any) -> BatchEncoding[list[int]]: ...
        @overload
        def __call__(self, text: Sequence[str], *args: Any, **kwargs: Any) -> BatchEncoding[list[list[int]]]: ...
        @overload
        def __call__(self, *args: Any, **kwargs: Any) -> BatchEncoding: ...
        def __call__(self, *args: Any, **kwargs: Any) -> Any: ...

        @overload
        def apply_chat_template(self, conversation: Chat, *, tokenize: Literal[False], **kwargs: Any) -> str: ...
        @overload
        def apply_chat_template(
            self, conversation: Sequence[Chat], *, tokenize: Literal[False], **kwargs: Any
        ) -> list[str]: ...
        @overload
        def apply_chat_template(
            self, conversation: Any, *, return_dict: Literal[False], return_tensors: str, **kwargs: Any
        ) -> Any: ...
        @overload
        def apply_chat_template(
            self, conversation: Chat, *, return_dict: Literal[False], **kwargs: Any
        ) -> list[int]: ...
        @overload
        def apply_chat_template(
            self, conversation: Sequence[Chat], *, return_dict: Literal[False], **kwargs: Any
        ) -> list[list[int]]: ...
        @overload
        def apply_chat_template(
            self, conversation: Any, *, tokenize: Literal[True] = True, return_dict: Literal[True] = True, **kwargs: Any
        ) -> BatchEncoding: ...
        @overload
        def apply_chat_template(self, *args: Any, **kwargs: Any) -> Any: ...
        def apply_chat_template(self, *args: Any, **kwargs: Any) -> Any: ...

        @overload
        def decode(self, token_ids: int | Sequence[int], *args: Any, **kwargs: Any) -> str: ...
        @overload
        def decode(self, token_ids: Sequence[Sequence[int]], *args: Any, **kwargs: Any) -> list[str]: ...
        @overload
        def decode(self, token_ids: Any, *args: Any, **kwargs: Any) -> Any: ...
        def decode(self, *args: Any, **kwargs: Any) -> Any: ...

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
