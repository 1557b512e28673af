"""`vllm serve MODEL --tokenizer-mode tokpool`.

vLLM picks a tokenizer mode by the model's architecture, but only if it is given `auto`. So it is given that,
and its pick is kept as `tokpool:MODE`, which reaches each of its processes with the model's config. A user
may name a mode in the same way.
"""

import contextlib
import functools
import importlib
import logging
from typing import Any

MODE = "tokpool"
OLDEST = "0.21"

logger = logging.getLogger(__name__)


class ServedMode(str):
    """`tokpool:MODE`. vLLM's registries find it by its hash, and where vLLM asks whether it is `MODE`, it is."""

    __slots__ = ()
    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        return str.__eq__(self, other) is True or self.partition(":")[2] == other

    def __ne__(self, other: object) -> bool:
        return not self == other


def register() -> None:
    """vLLM calls this in each of its processes, flag or no flag, and some releases end on an exception."""
    try:
        _register()
    except Exception as error:
        logger.debug("%s", _unsupported(error))


def _register() -> None:
    """The flag itself comes first, so that in an old release it leads to the message of `__getattr__`."""
    from vllm.tokenizers.registry import TokenizerRegistry

    if MODE in TokenizerRegistry.tokenizers:
        return
    modes = {f"{MODE}:{mode}": mode for mode in TokenizerRegistry.tokenizers}
    TokenizerRegistry.register(MODE, __name__, "Loader:auto")

    from vllm.config import ModelConfig
    from vllm.renderers.registry import RENDERER_REGISTRY

    RENDERER_REGISTRY.register(MODE, __name__, "renderer:auto")
    for name, mode in modes.items():
        TokenizerRegistry.register(name, __name__, f"Loader:{mode}")
        RENDERER_REGISTRY.register(name, __name__, f"renderer:{mode}")
    ModelConfig.__post_init__ = _keeping_the_pick(ModelConfig.__post_init__)
    _leave_the_front_end_to_vllm()


def _leave_the_front_end_to_vllm() -> None:
    """A general plugin rules the Rust front end out, unless vLLM lists it as one that leaves the front end alone.

    Without the flag tokpool is one. With it, the Rust front end declines by itself.
    """
    with contextlib.suppress(ImportError, AttributeError):
        selection: Any = importlib.import_module("vllm.entrypoints.launchers.frontend_selection")
        selection._FRONTEND_NEUTRAL_GENERAL_PLUGINS |= {("tokpool", "tokpool")}


def _keeping_the_pick(post_init: Any) -> Any:
    @functools.wraps(post_init)
    def __post_init__(config: Any, *args: Any, **kwargs: Any) -> None:
        flag, _, named = str(config.tokenizer_mode).lower().partition(":")
        if flag != MODE:
            post_init(config, *args, **kwargs)
            return
        config.tokenizer_mode = named or "auto"
        post_init(config, *args, **kwargs)
        config.tokenizer_mode = _implementation().in_place_of(config.tokenizer_mode, is_named=bool(named))

    return __post_init__


def __getattr__(name: str) -> Any:
    """vLLM's registries hold names, which it looks up here when the mode is used."""
    kind, _, mode = name.partition(":")
    if not mode:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if kind == "Loader":
        return _implementation().Loader(mode)
    return functools.partial(_implementation().renderer, mode)


def _implementation() -> Any:
    try:
        return importlib.import_module("tokpool.integrations._vllm_mode")
    except ImportError as error:
        raise RuntimeError(_unsupported(error)) from error


def _unsupported(cause: Exception) -> str:
    return f"--tokenizer-mode {MODE} needs vLLM {OLDEST} or later, and this release lacks a part of it: {cause}"
