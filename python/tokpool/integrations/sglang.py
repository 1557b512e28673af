"""`TOKPOOL_SGLANG=1 python -m sglang.launch_server ...`."""

import contextlib
import importlib
import logging
import os
from collections.abc import Callable
from typing import Any

from tokpool import _load
from tokpool._info import info
from tokpool._scope import cache_scope
from tokpool._shim.interface import Tokenizer
from tokpool._state import is_pooled

logger = logging.getLogger(__name__)

# Where the loaders are in SGLang 1.0 and in 0.5.
_PACKAGES = ("sglang.srt.hf_transformers", "sglang.srt.utils.hf_transformers")
_LOADERS = (("tokenizer", "get_tokenizer"), ("processor", "get_processor"))
_TOKENIZES_CHATS = "sglang.srt.entrypoints.openai.serving_chat.OpenAIServingChat._convert_to_internal_request"


def register() -> None:
    """SGLang calls this in each of its processes."""
    if os.environ.get("TOKPOOL_SGLANG", "").strip().lower() not in ("1", "true", "on", "yes"):
        return
    from sglang.srt.plugins.hook_registry import HookRegistry, HookType

    package = next(filter(_has_loaders, _PACKAGES), None)
    if package is None:
        # SGLang would log an ordinary exception, and serve without what was asked for.
        raise SystemExit(
            f"TOKPOOL_SGLANG is set, but this release of SGLang has its tokenizer loaders in neither "
            f"{' nor '.join(_PACKAGES)}. tokpool supports SGLang 0.5.23 and 1.0.1; unset the variable to go on."
        )
    for module, loader in _LOADERS:
        HookRegistry.register(f"{package}.{module}.{loader}", _after_loading, HookType.AFTER)
    HookRegistry.register(_TOKENIZES_CHATS, _reusing_turns, HookType.AROUND)


def _has_loaders(package: str) -> bool:
    try:
        return all(hasattr(importlib.import_module(f"{package}.{module}"), loader) for module, loader in _LOADERS)
    except ModuleNotFoundError as error:
        if not (error.name or "").startswith("sglang."):
            raise
        return False


def _reusing_turns(convert: Callable[..., Any], serving: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
    key = _scope_key(serving, request)
    with contextlib.nullcontext() if key is None else cache_scope(key):
        return convert(serving, request, *args, **kwargs)


def _scope_key(serving: Any, request: Any) -> str | None:
    """Equal only for requests that SGLang's prefix cache lets share their text."""
    try:
        from sglang.srt.runtime_context import get_memory

        # For a multimodal model, the scheduler may switch that cache off where this process cannot see it.
        if get_memory().disable_radix_cache or serving.tokenizer_manager.model_config.is_multimodal:
            return None
        return repr((request.cache_salt, request.extra_key, request.model, request.lora_path))
    except (ImportError, AttributeError):
        return None


def _after_loading(loaded: Any, *args: Any, **kwargs: Any) -> Any:
    """Given a tokenizer, or a processor of any class, which may have got its tokenizer through here."""
    from transformers import PreTrainedTokenizerBase

    if isinstance(loaded, PreTrainedTokenizerBase) or not hasattr(loaded, "tokenizer"):
        return _served(loaded)
    if (served := _served(loaded.tokenizer)) is not loaded.tokenizer:
        loaded.tokenizer = served
    return loaded


def _served(tokenizer: Any) -> Any:
    if isinstance(tokenizer, Tokenizer):
        return tokenizer
    if reason := _load.why_unsupported(tokenizer):
        logger.warning("tokpool is not used: %s.", reason)
        return tokenizer
    served = _load.take_over(tokenizer)
    # The ERNIE server looks for functions in the module of the tokenizer's class.
    if is_pooled(served):
        from tokpool._shim.routes import in_own_module

        served.__class__ = in_own_module(type(served))
    logger.info("tokpool serves %s: %s", served.name_or_path, info(served)["reason"])
    return served
