"""`TOKPOOL_SGLANG=1 python -m sglang.launch_server ...`."""

import logging
import os
from typing import Any

from tokpool import _load

logger = logging.getLogger(__name__)


def register() -> None:
    """SGLang calls this in each of its processes."""
    if os.environ.get("TOKPOOL_SGLANG", "").strip().lower() not in ("1", "true", "on", "yes"):
        return
    from sglang.srt.plugins.hook_registry import HookRegistry, HookType

    for loader in ("tokenizer.get_tokenizer", "processor.get_processor"):
        HookRegistry.register(f"sglang.srt.hf_transformers.{loader}", _after_loading, HookType.AFTER)


def _after_loading(loaded: Any, *args: Any, **kwargs: Any) -> Any:
    from transformers import PreTrainedTokenizerFast, ProcessorMixin

    if isinstance(loaded, PreTrainedTokenizerFast):
        loaded = _load.take_over(loaded)
        logger.info("tokpool serves %s: %s", loaded.name_or_path, _load.info(loaded)["reason"])
    elif isinstance(loaded, ProcessorMixin) and hasattr(loaded, "tokenizer"):
        loaded.tokenizer = _after_loading(loaded.tokenizer)
    else:
        logger.warning("%s has no Rust backend, so it is served without tokpool.", type(loaded).__name__)
    return loaded
