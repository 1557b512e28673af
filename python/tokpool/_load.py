"""The ways to get a tokpool tokenizer. transformers is imported only when one is used."""

import contextvars
import copy
import functools
import json
import os
import warnings
from typing import Any, TypeVar, cast

from tokpool import _stored
from tokpool._errors import is_panic, prefix, reraise
from tokpool._shim.interface import Tokenizer
from tokpool._state import is_pooled

_T = TypeVar("_T")
# For the name that pickles of format 1 hold.
__getattr__ = functools.partial(_stored.find, __name__)

# Whether `patch` must leave alone what is being loaded.
wants_plain = contextvars.ContextVar("wants_plain", default=False)


def from_pretrained(name_or_path: str | os.PathLike[str], *args: Any, strict: bool = False, **kwargs: Any) -> Tokenizer:
    """Load a tokenizer that threads can share. Takes all that `AutoTokenizer.from_pretrained` takes.

    One with no Rust backend and no tiktoken comes back unchanged with a warning, or with `strict`, raises TypeError.
    """
    return cast(Tokenizer, _pool(load_plain(name_or_path, *args, **kwargs), strict, owned=True))


def wrap(tokenizer: _T, *, strict: bool = False) -> _T:
    """A tokenizer that threads can share, with the state of `tokenizer`, which is left as it was.

    A processor gives a copy of it with such tokenizers. A tokpool tokenizer is returned as it is.
    `strict` is as for `from_pretrained`.
    """
    return cast(_T, _pool(tokenizer, strict, owned=False))


def load_plain(name_or_path: str | os.PathLike[str], *args: Any, **kwargs: Any) -> Any:
    from transformers import AutoTokenizer

    before = wants_plain.set(True)
    try:
        return AutoTokenizer.from_pretrained(name_or_path, *args, **kwargs)
    except BaseException as error:
        if isinstance(error, Exception) and os.path.isfile(name_or_path):
            way_out = "pass the folder that holds it, or wrap PreTrainedTokenizerFast(tokenizer_file=...)"
            prefix(error, f"{os.fspath(name_or_path)} is a file; {way_out}")
        _name_broken_file(error, name_or_path, kwargs)
        reraise(error)
    finally:
        wants_plain.reset(before)


def take_over(tokenizer: Any) -> Any:
    """`wrap` for a tokenizer that will not be used again, whose backend therefore need not be copied."""
    return _pool(tokenizer, False, owned=True)


def has_backend(tokenizer: object) -> bool:
    """Whether it is a fast tokenizer, tokpool's or not, with a backend that tokpool knows."""
    if isinstance(tokenizer, Tokenizer):
        return is_pooled(tokenizer)
    return _backend_of(tokenizer) is not None and not why_unsupported(tokenizer)


def why_unsupported(tokenizer: object) -> str:
    """Why tokpool cannot serve it, or ""."""
    if isinstance(tokenizer, Tokenizer):
        return ""
    from transformers import PreTrainedTokenizerBase

    name, backend = type(tokenizer).__name__, _backend_of(tokenizer)
    is_tokenizer = isinstance(tokenizer, PreTrainedTokenizerBase)
    if is_tokenizer and type(tokenizer).__basicsize__ > PreTrainedTokenizerBase.__basicsize__:
        return f"{name} has __slots__, which Python cannot combine with tokpool's class"
    if is_tokenizer and not getattr(tokenizer, "is_fast", False):
        from tokpool._tiktoken import core

        return "" if core.paths(tokenizer) else f"{name} has no Rust backend, and does not run on tiktoken"
    if backend is None:
        return f"{name} has no Rust backend"
    try:
        from transformers import PreTrainedTokenizerFast

        from tokpool._state import package
    except ImportError as error:
        return f"{name} has no Rust backend that tokpool knows ({error})"
    if isinstance(tokenizer, PreTrainedTokenizerFast) and isinstance(backend, package.Tokenizer):
        return ""
    return (
        f"{name} has no Rust backend that tokpool knows (it has a {type(backend).__module__}.{type(backend).__name__})"
    )


def _backend_of(tokenizer: object) -> Any:
    return getattr(tokenizer, "__dict__", {}).get("_tokenizer") if getattr(tokenizer, "is_fast", False) else None


def _pool(given: Any, strict: bool, *, owned: bool) -> Any:
    if isinstance(given, Tokenizer):
        return given
    if has_backend(given):
        from tokpool._shim import copying, tokenizer

        return (copying.adopt if owned else copying.deep_copy_of_plain)(tokenizer.blank(type(given)), given)
    if not why_unsupported(given):
        from tokpool._tiktoken import tokenizer as ranked

        return ranked.adopt(given) if owned else ranked.copy_of(given)
    from transformers import PreTrainedTokenizerBase, ProcessorMixin

    if isinstance(given, ProcessorMixin):
        if not all(map(why_unsupported, vars(given).values())):
            return _with_own_tokenizers(given)
    elif type(given).__module__.partition(".")[0] == "tokenizers":
        raise TypeError(
            f"expected a transformers tokenizer, got a bare tokenizers.{type(given).__name__}; pass "
            "transformers.PreTrainedTokenizerFast(tokenizer_object=...) of it"
        )
    elif not isinstance(given, PreTrainedTokenizerBase) and not hasattr(given, "convert_ids_to_tokens"):
        raise TypeError(f"expected a transformers tokenizer or processor, got {type(given).__name__}")
    message = f"{why_unsupported(given)}, so tokpool cannot speed it up or make it safe for threads"
    if strict:
        raise TypeError(message)
    warnings.warn(f"{message}; it is returned unchanged", stacklevel=3)
    return given


def _with_own_tokenizers(processor: Any) -> Any:
    """A processor may have several, and one of them under several names."""
    tokenizers = {id(part): part for part in vars(processor).values() if not why_unsupported(part)}
    wrapped, copied = {key: wrap(part) for key, part in tokenizers.items()}, copy.copy(processor)
    vars(copied).update({name: wrapped[id(part)] for name, part in vars(processor).items() if id(part) in wrapped})
    return copied


def _name_broken_file(error: BaseException, name_or_path: str | os.PathLike[str], kwargs: dict[str, Any]) -> None:
    """transformers reports a line and a column, but not in which file."""
    if not isinstance(error, Exception) and not is_panic(error):
        return
    from transformers.utils import cached_file

    where = {key: kwargs[key] for key in ("cache_dir", "revision", "subfolder") if key in kwargs}
    for name in ("config.json", "tokenizer_config.json", "tokenizer.json", "special_tokens_map.json", "vocab.json"):
        try:
            path = cached_file(name_or_path, name, local_files_only=True, **where)
        except (OSError, ValueError, TypeError):
            continue
        if path is None:
            continue
        try:
            with open(path, encoding="utf-8") as file:
                json.load(file)
            if name == "tokenizer.json":
                from tokpool._state import package

                package.Tokenizer.from_file(path)
        except ImportError:
            continue
        except KeyboardInterrupt:
            raise
        except BaseException:
            if path not in str(error):
                prefix(error, f"{path} is broken or cut off")
            return
