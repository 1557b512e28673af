"""A Hugging Face fast tokenizer that any number of threads can share."""

from tokpool._async import AsyncTokenizer
from tokpool._config import configure
from tokpool._extras.chats.result import EncodedChat
from tokpool._info import Info, info
from tokpool._load import from_pretrained, wrap
from tokpool._native import DecodeStream, __version__
from tokpool._patch import patch
from tokpool._scope import cache_scope
from tokpool._shim.interface import Tokenizer

__all__ = [
    "AsyncTokenizer",
    "DecodeStream",
    "EncodedChat",
    "Info",
    "Tokenizer",
    "__version__",
    "cache_scope",
    "configure",
    "from_pretrained",
    "info",
    "patch",
    "wrap",
]
