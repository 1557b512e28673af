"""Reuses chat turns only between requests that vLLM's prefix cache lets share their text.

A request to generate notes its `cache_salt`, and the scope is entered in the renderer's thread, for just its prompt. A
release that lacks one of the names below reuses nothing.
"""

import asyncio
import contextlib
import contextvars
import functools
import pkgutil
from collections.abc import Awaitable, Callable
from typing import Any

from tokpool._scope import cache_scope

# Other requests, such as those to `/tokenize`, leave nothing in the prefix cache.
_GENERATING = (
    ("vllm.entrypoints.openai.chat_completion.serving:OpenAIServingChat", "create_chat_completion"),
    ("vllm.entrypoints.openai.completion.serving:OpenAIServingCompletion", "create_completion"),
    ("vllm.entrypoints.openai.responses.serving:OpenAIServingResponses", "create_responses"),
)

_key: contextvars.ContextVar[str] = contextvars.ContextVar("key")


def reuse_turns(renderer: Any) -> None:
    if not hasattr(renderer, "_tokenize_text_prompt_async"):
        return
    _note_salts()
    unscoped = renderer._tokenize_text_prompt_async

    def in_scope(key: str, prompt: Any, params: Any) -> Any:
        with cache_scope(key):
            return renderer._tokenize_text_prompt(prompt, params)

    def tokenize(prompt: Any, params: Any) -> Any:
        key = _key.get(None)
        # The prefix cache tells texts after different images apart, which their placeholders do not.
        if key is None or prompt.get("multi_modal_data") or not renderer.config.cache_config.enable_prefix_caching:
            return unscoped(prompt, params)
        return asyncio.get_running_loop().run_in_executor(renderer._executor, in_scope, key, prompt, params)

    renderer._tokenize_text_prompt_async = tokenize


@functools.cache
def _note_salts() -> None:
    for path, name in _GENERATING:
        with contextlib.suppress(ImportError, AttributeError):
            serving = pkgutil.resolve_name(path)
            setattr(serving, name, _noting_salt(getattr(serving, name)))


def _noting_salt(create: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
    @functools.wraps(create)
    async def create_in_scope(serving: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        # Each LoRA adapter has a model's name, and a prefix cache of its own.
        before = _key.set(repr((request.cache_salt, request.model)))
        try:
            return await create(serving, request, *args, **kwargs)
        finally:
            _key.reset(before)

    return create_in_scope
