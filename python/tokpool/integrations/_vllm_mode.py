"""The tokenizer and the renderer of vLLM's `tokpool` modes.

vLLM loads the tokenizer in its own mode, and tokpool takes the place of the transformers tokenizer at its core.
"""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

from vllm.logger import init_logger
from vllm.renderers.registry import RENDERER_REGISTRY
from vllm.tokenizers.hf import ThreadSafeHFTokenizerMixin
from vllm.tokenizers.registry import get_tokenizer, resolve_tokenizer_args

from tokpool import _load, _native
from tokpool._types import Tokenizer

logger = init_logger("vllm.tokpool")

# Modes with no transformers tokenizer inside.
_UNSERVED = ("mistral", "kimi_audio", "terratorch")


def servable(mode: str, model: object) -> str:
    if mode in _UNSERVED:
        raise ValueError(
            f"vLLM serves {model} in its {mode!r} tokenizer mode, which has no transformers tokenizer for tokpool "
            f"to replace. Remove --tokenizer-mode tokpool, or pass --tokenizer-mode {mode}."
        )
    return mode


class Loader(NamedTuple):
    """Stands for a tokenizer class in vLLM's registry."""

    mode: str

    def from_pretrained(self, path: str, *args: Any, **kwargs: Any) -> Any:
        where = {name: kwargs[name] for name in ("revision", "token", "download_dir") if name in kwargs}
        mode = servable(resolve_tokenizer_args(path, tokenizer_mode=self.mode, **where)[0], path)
        return _underneath(get_tokenizer(path, *args, tokenizer_mode=mode, **kwargs), _load.take_over)


def renderer(mode: str, config: Any, tokenizer: Any) -> Any:
    """The renderer that vLLM would have picked by itself."""
    model = config.model_config
    if mode == "auto":
        mode = "unlimited_ocr2" if getattr(model.hf_text_config, "unlimited_ocr2", False) else "hf"
    if not isinstance(tokenizer, Tokenizer):
        # Where vLLM overrides a model's tokenizer class it passes the loader over, and keeps what it loaded.
        tokenizer = _underneath(tokenizer, _load.wrap)
    if isinstance(tokenizer, Tokenizer):
        logger.info("tokpool serves %s in vLLM's %r mode: %s", model.tokenizer, mode, _load.info(tokenizer)["reason"])
    elif tokenizer is not None:
        logger.warning(
            "tokpool is not used: %s has no backend from the tokenizers package. It is a slow tokenizer, or "
            "VLLM_USE_FASTOKENS has replaced its backend.",
            type(tokenizer).__name__,
        )
    return RENDERER_REGISTRY.load_renderer(mode, config, tokenizer)


def _underneath(tokenizer: Any, pool: Callable[[Any], Any]) -> Any:
    """vLLM's wrappers each pickle as a function of what they wrap, which is a way to apply them again."""
    if not _load.has_backend(tokenizer):
        return tokenizer
    if not type(tokenizer).__module__.startswith("vllm."):
        return _served(pool(tokenizer))
    wrapper, (inner, *arguments) = tokenizer.__reduce__()
    inner.name_or_path = tokenizer.name_or_path
    return wrapper(_underneath(inner, pool), *arguments)


def _backend_to_read(tokenizer: Any) -> Any:
    """A backend that requests can hold without being watched for edits, unless a method of the tokenizer asks."""
    if _native.is_inside(tokenizer):
        return None
    published = _native.published(tokenizer)
    return published.shared.backend_to_read(published.reading)


def _served(tokenizer: Any, *_: object) -> Any:
    """With vLLM's mixin, which tells it to make no pool of copies. Older pickles pass a second argument."""
    base: Any = type(tokenizer)

    class Served(base, ThreadSafeHFTokenizerMixin):
        @property
        def _tokenizer(self) -> Any:
            # The detokenizer fetches this for each request and never edits it.
            return _backend_to_read(self) or base._tokenizer.fget(self)

        @_tokenizer.setter
        def _tokenizer(self, backend: Any) -> None:
            base._tokenizer.fset(self, backend)

        @property
        def backend_tokenizer(self) -> Any:
            return base._tokenizer.fget(self)

        def __reduce__(self) -> tuple[Any, ...]:
            inner = copy.copy(self)
            inner.__class__ = base
            return _served, (inner,)

    Served.__name__ = base.__name__
    served: Any = copy.copy(tokenizer)
    served.__class__ = Served
    return served
