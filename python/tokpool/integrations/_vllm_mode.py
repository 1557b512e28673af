"""The tokenizer and the renderer of vLLM's `tokpool` mode.

vLLM skips its own choice of mode when it is given one. So that choice is made again here, vLLM loads
the tokenizer in that mode, and tokpool takes the place of the transformers tokenizer at its core.
"""

import contextlib
import copy
from typing import Any

from transformers import PreTrainedTokenizerFast
from vllm.logger import init_logger
from vllm.renderers.registry import RENDERER_REGISTRY
from vllm.tokenizers.hf import ThreadSafeHFTokenizerMixin
from vllm.tokenizers.registry import get_tokenizer, resolve_tokenizer_args
from vllm.transformers_utils.config import get_config

from tokpool import _load, _native

logger = init_logger("vllm.tokpool")

# vLLM has this table inline in ModelConfig.__post_init__. A test compares the two.
MODES = {
    "Alpamayo2Super": "alpamayo2_super",
    "MoonshotKimiaForCausalLM": "kimi_audio",
    "KimiK3ForConditionalGeneration": "kimi_k3",
    "KimiK31ForConditionalGeneration": "kimi_k3",
    "HYV4VLForConditionalGeneration": "hy_v4",
    "DeepseekV32ForCausalLM": "deepseek_v32",
    "DeepseekV4ForCausalLM": "deepseek_v4",
    "DeepseekV4ForConditionalGeneration": "deepseek_v4",
    "DeepseekV41ForCausalLM": "deepseek_v41",
    "InklingForCausalLM": "inkling",
    "InklingForConditionalGeneration": "inkling",
    "Inkling2ForConditionalGeneration": "inkling",
    "Inkling2LoopForConditionalGeneration": "inkling",
}
# Modes with no transformers tokenizer inside.
_UNSERVED = ("mistral", "kimi_audio", "terratorch")
# Modes whose chat encoding is a method of the tokenizer.
_OWN_ENCODING = ("deepseek_v32", "deepseek_v4", "deepseek_v41")


def _check(mode: str, model: object) -> str:
    if mode in _UNSERVED:
        raise ValueError(
            f"vLLM serves {model} in its {mode!r} tokenizer mode, which has no transformers tokenizer for tokpool "
            f"to replace. Remove --tokenizer-mode tokpool, or pass --tokenizer-mode {mode}."
        )
    return mode


class Loader:
    @classmethod
    def from_pretrained(cls, path: str, *args: Any, **kwargs: Any) -> Any:
        where = {name: kwargs[name] for name in ("revision", "token") if name in kwargs}
        architectures: list[str] = []
        with contextlib.suppress(ValueError, OSError):  # a folder may hold a tokenizer alone
            config = get_config(
                path, kwargs.get("trust_remote_code", False), code_revision=kwargs.get("code_revision"), **where
            )
            architectures = config.architectures or []
        known = (MODES[name] for name in architectures if name in MODES)
        mode = next(known, None) or resolve_tokenizer_args(path, tokenizer_mode="auto", **where)[0]
        loaded = get_tokenizer(path, *args, tokenizer_mode=_check(mode, path), **kwargs)
        tokenizer = _underneath(loaded, mode)
        logger.info("tokpool serves %s in vLLM's %r mode: %s", path, mode, _load.info(tokenizer)["reason"])
        return tokenizer


def _underneath(tokenizer: Any, mode: str) -> Any:
    """vLLM's wrappers each pickle as a function of what they wrap, which is a way to apply them again."""
    if not isinstance(tokenizer, PreTrainedTokenizerFast):
        logger.warning("%s has no Rust backend, so it is served without tokpool.", type(tokenizer).__name__)
        return tokenizer
    if not type(tokenizer).__module__.startswith("vllm."):
        return _served(_load.take_over(tokenizer), mode)
    wrapper, (inner,) = tokenizer.__reduce__()
    inner.name_or_path = tokenizer.name_or_path
    return wrapper(_underneath(inner, mode))


def _served(tokenizer: Any, mode: str) -> Any:
    """With vLLM's mixin, which tells it to make no pool of copies."""
    if not isinstance(tokenizer, _native.Handle):
        return tokenizer
    base: Any = type(tokenizer)

    class Served(base, ThreadSafeHFTokenizerMixin):
        _vllm_mode = mode

        @property
        def _tokenizer(self) -> Any:
            # The detokenizer fetches this for each request and never edits it.
            return self._backend_to_read()

        @_tokenizer.setter
        def _tokenizer(self, backend: Any) -> None:
            base._tokenizer.fset(self, backend)

        @property
        def backend_tokenizer(self) -> Any:
            return base._tokenizer.fget(self)

        def __reduce__(self) -> tuple[Any, ...]:
            inner = copy.copy(self)
            inner.__class__ = base
            return _served, (inner, mode)

    Served.__name__ = base.__name__
    served: Any = copy.copy(tokenizer)
    served.__class__ = Served
    return served


def renderer(config: Any, tokenizer: Any) -> Any:
    """The renderer that vLLM would have picked by itself."""
    model = config.model_config
    mode = _check(
        "terratorch" if model.model_impl == "terratorch" else MODES.get(model.architecture, "hf"), model.model
    )
    if mode == "hf" and getattr(model.hf_text_config, "unlimited_ocr2", False):
        mode = "unlimited_ocr2"
    if tokenizer is not None and mode in _OWN_ENCODING and getattr(tokenizer, "_vllm_mode", None) != mode:
        raise ValueError(
            f"{model.model} needs vLLM's {mode!r} chat encoding, which tokpool picks by the config.json beside the "
            f"tokenizer. Copy the model's config.json to {model.tokenizer}, or remove --tokenizer."
        )
    if isinstance(tokenizer, PreTrainedTokenizerFast) and not isinstance(tokenizer, _native.Handle):
        logger.warning("vLLM loads this model's tokenizer by itself, so it is served without tokpool.")
    return RENDERER_REGISTRY.load_renderer(mode, config, tokenizer)
