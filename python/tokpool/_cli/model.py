"""Loads the tokenizer that a command names, or says in one line why it cannot."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tokpool import _load
from tokpool._errors import CommandError


def loader(model: str, trust_remote_code: bool) -> Callable[[], Any]:
    """A function that loads the plain tokenizer. transformers is imported already, so that it can be timed."""
    path = Path(os.path.expanduser(model))
    if os.path.isfile(path):
        raise CommandError(f"{model} is a file; pass the folder that holds it")
    if not os.path.isdir(path) and (model.startswith((".", "~")) or path.is_absolute() or len(path.parts) > 2):
        raise CommandError(f"there is no folder {model}")
    for name in ("TRANSFORMERS_VERBOSITY", "HF_HUB_VERBOSITY"):
        os.environ.setdefault(name, "error")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    from transformers import AutoTokenizer, PreTrainedTokenizerFast  # noqa: F401

    def load() -> Any:
        try:
            return _load.load_plain(str(path) if os.path.isdir(path) else model, trust_remote_code=trust_remote_code)
        except Exception as error:
            raise CommandError(f"cannot load {model}: {_cause(error, path)}") from None

    return load


def _cause(error: BaseException, path: Path) -> str:
    chain, link = "", error
    while link is not None:
        chain += f" {type(link).__name__}"
        link = link.__cause__ or link.__context__  # type: ignore[assignment]
    message = " ".join(str(error).split())
    if "trust_remote_code" in message:
        return "its tokenizer is the model's own code; pass --trust-remote-code if you trust it"
    if os.path.isdir(path):
        has_files = any(any(path.glob(pattern)) for pattern in ("tokenizer*", "vocab*", "*.model", "tekken*"))
        return message if has_files else "the folder has no tokenizer files"
    if "GatedRepo" in chain:
        return "the model is gated; accept its terms on the Hugging Face Hub and set HF_TOKEN"
    if any(name in chain for name in ("RepositoryNotFound", "HFValidation", "HTTPError", "HTTPStatusError")):
        return "it is no folder, and the Hugging Face Hub lacks it or refuses it (a private model needs HF_TOKEN)"
    if any(name in chain for name in ("LocalEntryNotFound", "Connect", "Offline", "Timeout")):
        return "there is no such folder or cached model, and the Hugging Face Hub cannot be reached"
    return message
