"""Awaitable calls, which leave the event loop only when they are large."""

# mypy: disable-error-code="overload-overlap"

from __future__ import annotations

import asyncio
import contextvars
import functools
import math
from collections.abc import Callable, Mapping, Sequence, Sized
from concurrent.futures import Executor
from typing import TYPE_CHECKING, Any, Literal, TypeVar, cast, overload

from tokpool._extras.chats.result import EncodedChat
from tokpool._info import info
from tokpool._load import wrap
from tokpool._shim.interface import Chat

if TYPE_CHECKING:
    from transformers import BatchEncoding

_T = TypeVar("_T")

# Characters or ids that native code handles in less than the 100 µs of a hop to a thread and back.
_INLINE = 4096
# What one more string, number or container costs beside a character.
_OBJECT = 16
# How much slower the general path is than the fast one, roughly.
_GENERAL = 50


class AsyncTokenizer:
    """A tokenizer's main calls as awaitables, with the same arguments and results.

    Large calls run in `executor`, or in the loop's default one. A cancelled call that has already
    started there runs to its end, and its result is dropped.
    """

    def __init__(self, tokenizer: Any, executor: Executor | None = None) -> None:
        self._tokenizer, self._executor = wrap(tokenizer), executor
        found = info(self._tokenizer)
        self._inline_encoding = _INLINE if found["path"] == "fast" else _INLINE // _GENERAL
        self._inline_decoding = _INLINE if found.get("native_decoding") else _INLINE // _GENERAL

    @overload
    async def __call__(self, *args: Any, return_tensors: str, **kwargs: Any) -> BatchEncoding: ...
    @overload
    async def __call__(self, *args: Any, return_offsets_mapping: Literal[True], **kwargs: Any) -> BatchEncoding: ...
    @overload
    async def __call__(self, *args: Any, return_overflowing_tokens: Literal[True], **kwargs: Any) -> BatchEncoding: ...
    @overload
    async def __call__(self, *args: Any, is_split_into_words: Literal[True], **kwargs: Any) -> BatchEncoding: ...
    @overload
    async def __call__(self, text: str, *args: Any, **kwargs: Any) -> BatchEncoding[list[int]]: ...
    @overload
    async def __call__(self, text: Sequence[str], *args: Any, **kwargs: Any) -> BatchEncoding[list[list[int]]]: ...
    @overload
    async def __call__(self, *args: Any, **kwargs: Any) -> BatchEncoding: ...
    async def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return await self._run(self._tokenizer, self._encodes_briefly(args, kwargs), args, kwargs)

    @overload
    async def encode(self, *args: Any, return_tensors: str, **kwargs: Any) -> Any: ...
    @overload
    async def encode(self, *args: Any, **kwargs: Any) -> list[int]: ...
    async def encode(self, *args: Any, **kwargs: Any) -> Any:
        return await self._run(self._tokenizer.encode, self._encodes_briefly(args, kwargs), args, kwargs)

    @overload
    async def apply_chat_template(self, conversation: Chat, *, tokenize: Literal[False], **kwargs: Any) -> str: ...
    @overload
    async def apply_chat_template(
        self, conversation: Sequence[Chat], *, tokenize: Literal[False], **kwargs: Any
    ) -> list[str]: ...
    @overload
    async def apply_chat_template(
        self, conversation: Any, *, return_dict: Literal[False], return_tensors: str, **kwargs: Any
    ) -> Any: ...
    @overload
    async def apply_chat_template(
        self, conversation: Chat, *, return_dict: Literal[False], **kwargs: Any
    ) -> list[int]: ...
    @overload
    async def apply_chat_template(
        self, conversation: Sequence[Chat], *, return_dict: Literal[False], **kwargs: Any
    ) -> list[list[int]]: ...
    @overload
    async def apply_chat_template(
        self, conversation: Any, *, tokenize: Literal[True] = True, return_dict: Literal[True] = True, **kwargs: Any
    ) -> BatchEncoding: ...
    @overload
    async def apply_chat_template(self, *args: Any, **kwargs: Any) -> Any: ...
    async def apply_chat_template(self, *args: Any, **kwargs: Any) -> Any:
        return await self._run(self._tokenizer.apply_chat_template, self._encodes_briefly(args, kwargs), args, kwargs)

    @overload
    async def decode(self, token_ids: int | Sequence[int], *args: Any, **kwargs: Any) -> str: ...
    @overload
    async def decode(self, token_ids: Sequence[Sequence[int]], *args: Any, **kwargs: Any) -> list[str]: ...
    @overload
    async def decode(self, token_ids: Any, *args: Any, **kwargs: Any) -> Any: ...
    async def decode(self, *args: Any, **kwargs: Any) -> Any:
        return await self._run(self._tokenizer.decode, self._decodes_briefly(args, kwargs), args, kwargs)

    async def batch_decode(self, *args: Any, **kwargs: Any) -> list[str]:
        decode: Callable[..., list[str]] = self._tokenizer.batch_decode
        return await self._run(decode, self._decodes_briefly(args, kwargs), args, kwargs)

    async def encode_chat(self, messages: Chat, *, max_tokens: int | None = None, **kwargs: Any) -> EncodedChat:
        kwargs["max_tokens"] = max_tokens
        encode: Callable[..., EncodedChat] = self._tokenizer.encode_chat
        return await self._run(encode, self._encodes_briefly((messages,), kwargs), (messages,), kwargs)

    async def truncate_text(self, text: str, max_tokens: int, side: Literal["right", "left"] = "right") -> str:
        args, cut = (text, max_tokens, side), self._tokenizer.truncate_text
        return cast(str, await self._run(cut, _fits(args, self._inline_encoding // 4), args, {}))

    def _encodes_briefly(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        # Padding and overflow windows can make a large result from a small text, and may be given by position.
        if kwargs.get("return_overflowing_tokens"):
            return _fits((args, kwargs), _INLINE // _GENERAL)
        if len(args) > 3 or not _fits((args, kwargs), self._inline_encoding):
            return False
        if not kwargs.get("padding"):
            return True
        batches = (batch for batch in (*args, *kwargs.values()) if isinstance(batch, list | tuple))
        rows = [row for batch in batches for row in batch]
        longest = max((len(row) for row in rows if isinstance(row, Sized)), default=0)
        width = kwargs.get("pad_to_multiple_of") or 0
        if kwargs["padding"] == "max_length":
            width = kwargs.get("max_length") or self._tokenizer.model_max_length
        return isinstance(width, int) and (width + longest) * max(len(rows), 1) <= _INLINE

    def _decodes_briefly(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        return _fits((args, kwargs), self._inline_decoding)

    async def _run(self, call: Callable[..., _T], brief: bool, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _T:
        if brief:
            return call(*args, **kwargs)
        work: Callable[[], _T] = functools.partial(contextvars.copy_context().run, call, *args, **kwargs)
        return await asyncio.get_running_loop().run_in_executor(self._executor, work)


def _fits(arguments: Any, room: int) -> bool:
    """Whether the characters and ids in nested arguments are few enough. It stops counting at `room`."""
    waiting = [arguments]
    room += 3 * _OBJECT
    while waiting and room >= 0:
        value = waiting.pop()
        room -= _OBJECT
        if isinstance(value, str):
            room -= len(value) * (1 if value.isascii() else 2)
        elif isinstance(value, list | tuple | Mapping):
            room -= len(value)
            if room >= 0 and not (isinstance(value, list) and value and isinstance(value[0], int)):
                waiting.extend(value.values() if isinstance(value, Mapping) else value)
        elif isinstance(shape := getattr(value, "shape", None), tuple):
            room -= math.prod(shape)
        elif isinstance(value, Sized):
            room -= len(value)
    return room >= 0
