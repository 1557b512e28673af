"""A Hugging Face fast tokenizer that any number of threads can share."""

from tokpool._async import AsyncTokenizer
from tokpool._config import configure
from tokpool._load import from_pretrained, info, wrap

__all__ = ["AsyncTokenizer", "configure", "from_pretrained", "info", "wrap"]
