"""The ways to get a tokpool tokenizer. transformers is imported only when one is used."""

import json
import os
import warnings
from typing import Any

from tokpool import _native
from tokpool._errors import is_panic, prefix, reraise


def from_pretrained(name_or_path: str | os.PathLike[str], *args: Any, strict: bool = False, **kwargs: Any) -> Any:
    """Load a tokenizer that threads can share. Takes all that `AutoTokenizer.from_pretrained` takes.

    A tokenizer with no Rust backend comes back unchanged with a warning, or with `strict`, raises TypeError.
    """
    return _pool(load_plain(name_or_path, *args, **kwargs), strict, owned=True)


def wrap(tokenizer: Any, *, strict: bool = False) -> Any:
    """A tokenizer that threads can share, with the state of `tokenizer`, which is left as it was.

    A tokpool tokenizer is returned as it is. `strict` is as for `from_pretrained`.
    """
    return _pool(tokenizer, strict, owned=False)


def info(tokenizer: Any) -> dict[str, Any]:
    """Which path a tokenizer takes and why, with the sizes of its caches."""
    if not isinstance(tokenizer, _native.Handle):
        return {"path": "transformers", "reason": "it is not a tokpool tokenizer"}
    from tokpool._tokenizer import describe

    return describe(tokenizer)


def load_plain(name_or_path: str | os.PathLike[str], *args: Any, **kwargs: Any) -> Any:
    from transformers import AutoTokenizer

    try:
        return AutoTokenizer.from_pretrained(name_or_path, *args, **kwargs)
    except BaseException as error:
        _name_broken_file(error, name_or_path, kwargs)
        reraise(error)


def take_over(tokenizer: Any) -> Any:
    """`wrap` for a tokenizer that will not be used again, whose backend therefore need not be copied."""
    return _pool(tokenizer, False, owned=True)


def _pool(tokenizer: Any, strict: bool, *, owned: bool) -> Any:
    if isinstance(tokenizer, _native.Handle):
        return tokenizer
    from tokenizers import Tokenizer
    from transformers import PreTrainedTokenizerBase, PreTrainedTokenizerFast

    from tokpool._copying import adopt, deep_copy_of_plain
    from tokpool._tokenizer import blank

    if isinstance(tokenizer, PreTrainedTokenizerFast) and isinstance(vars(tokenizer).get("_tokenizer"), Tokenizer):
        return (adopt if owned else deep_copy_of_plain)(blank(type(tokenizer)), tokenizer)
    name = type(tokenizer).__name__
    if not isinstance(tokenizer, PreTrainedTokenizerBase) and not hasattr(tokenizer, "convert_ids_to_tokens"):
        raise TypeError(f"expected a transformers tokenizer, got {name}")
    message = f"{name} has no Rust backend, so tokpool cannot speed it up or make it safe for threads"
    if strict:
        raise TypeError(message)
    warnings.warn(f"{message}; it is returned unchanged", stacklevel=3)
    return tokenizer


def _blank(cls: type) -> Any:
    """Pickles from release 0.1.0 name this function."""
    from tokpool._tokenizer import blank

    return blank(cls)


def _name_broken_file(error: BaseException, name_or_path: str | os.PathLike[str], kwargs: dict[str, Any]) -> None:
    """transformers reports a line and a column, but not in which file."""
    if not isinstance(error, Exception) and not is_panic(error):
        return
    from tokenizers import Tokenizer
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
                Tokenizer.from_file(path)
        except KeyboardInterrupt:
            raise
        except BaseException:
            if path not in str(error):
                prefix(error, f"{path} is broken or cut off")
            return
