"""The tokenizer and the renderer of vLLM's `tokpool` modes.

vLLM loads the tokenizer in its own mode, and tokpool takes the place of the transformers tokenizer at its core.
"""

import copy
import dataclasses
import functools
import importlib
from collections.abc import Callable
from typing import Any, NamedTuple

from vllm.logger import init_logger
from vllm.renderers.registry import RENDERER_REGISTRY
from vllm.tokenizers.hf import ThreadSafeHFTokenizerMixin
from vllm.tokenizers.registry import TokenizerRegistry, get_tokenizer, resolve_tokenizer_args

from tokpool import _load, _native
from tokpool._info import info
from tokpool._shim.interface import Tokenizer
from tokpool._tiktoken import tokenizer as ranked
from tokpool.integrations._vllm_turns import reuse_turns
from tokpool.integrations.vllm import MODE, ServedMode

logger = init_logger("vllm.tokpool")


def in_place_of(picked: str, *, is_named: bool) -> str:
    """The mode that serves the one that vLLM or the user picked."""
    if picked == "auto":
        return MODE
    if f"{MODE}:{picked}" in TokenizerRegistry.tokenizers:
        # For "hf", vLLM would load a renderer of its own.
        return f"{MODE}:hf" if picked == "hf" else ServedMode(f"{MODE}:{picked}")
    if is_named:
        raise ValueError(f"--tokenizer-mode {MODE}:{picked}: vLLM has no mode {picked!r} with a tokenizer to serve")
    logger.warning("tokpool is not used: vLLM's %r mode has no tokenizer for it to serve.", picked)
    return picked


class Loader(NamedTuple):
    """Stands for a tokenizer class in vLLM's registry."""

    mode: str

    def from_pretrained(self, path: str, *args: Any, **kwargs: Any) -> Any:
        where = {name: kwargs[name] for name in ("revision", "token", "download_dir") if name in kwargs}
        mode = resolve_tokenizer_args(path, tokenizer_mode=self.mode, **where)[0]
        return _underneath(get_tokenizer(path, *args, tokenizer_mode=mode, **kwargs), _load.take_over)


def renderer(mode: str, config: Any, tokenizer: Any) -> Any:
    """The renderer that vLLM would have picked by itself."""
    model = config.model_config
    mode = resolve_tokenizer_args(model.tokenizer, tokenizer_mode=mode, revision=model.tokenizer_revision)[0]
    if mode == "hf" and getattr(model.hf_text_config, "unlimited_ocr2", False):
        mode = "unlimited_ocr2"
    # Where vLLM overrides a model's tokenizer class it passes the loader over, and keeps what it loaded.
    tokenizer = _underneath(tokenizer, _load.wrap)
    if tokenizer is not None:
        _report(tokenizer, model.tokenizer, mode)
    _fingerprint_as_without_the_flag()
    loaded = RENDERER_REGISTRY.load_renderer(mode, config, tokenizer)
    reuse_turns(loaded)
    return loaded


def _report(tokenizer: Any, name: str, mode: str) -> None:
    if isinstance(tokenizer, Tokenizer):
        logger.info("tokpool serves %s in vLLM's %r mode: %s", name, mode, info(tokenizer)["reason"])
        return
    encodings, reason = ranked.serve(tokenizer)
    if encodings and not reason:
        logger.info("tokpool serves %s in vLLM's %r mode: it encodes in tiktoken's place", name, mode)
        return
    neither = "it runs on neither tiktoken nor the tokenizers package, or VLLM_USE_FASTOKENS has replaced its backend"
    logger.warning("tokpool is not used for %s, because %s.", type(tokenizer).__name__, reason or neither)


@functools.cache
def _fingerprint_as_without_the_flag() -> None:
    """`render_fingerprint` tells routers which servers render alike, and it hashes the flag."""
    try:
        module: Any = importlib.import_module("vllm.renderers.fingerprint")
        compute = module.compute_render_fingerprint
    except (ImportError, AttributeError):
        return

    def compute_render_fingerprint(renderer: Any, settings: Any) -> Any:
        flag, _, named = str(getattr(settings, "tokenizer_mode", "")).partition(":")
        if flag == MODE:
            settings = dataclasses.replace(settings, tokenizer_mode=named or "auto")
        return compute(renderer, settings)

    module.compute_render_fingerprint = compute_render_fingerprint


def _underneath(tokenizer: Any, pool: Callable[[Any], Any]) -> Any:
    """vLLM's wrappers each pickle as a function of what they wrap, which is a way to apply them again."""
    if isinstance(tokenizer, Tokenizer):
        return tokenizer
    if _load.why_unsupported(tokenizer):
        # Mistral's and Kimi-Audio's classes are vLLM's own, with tiktoken somewhere inside.
        ranked.serve(tokenizer)
        return tokenizer
    if not type(tokenizer).__module__.startswith("vllm."):
        return _served(pool(tokenizer)) if _load.has_backend(tokenizer) else pool(tokenizer)
    wrapper, (inner, *arguments) = tokenizer.__reduce__()
    inner.name_or_path = tokenizer.name_or_path
    return wrapper(_underneath(inner, pool), *arguments)


def _backend_to_read(tokenizer: Any) -> Any:
    """A backend that requests can hold without being watched for edits, unless a method of the tokenizer asks."""
    if _native.is_inside(tokenizer):
        return None
    plan = _native.plan(tokenizer)
    return plan.shared.backend_to_read(plan.snapshot)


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
