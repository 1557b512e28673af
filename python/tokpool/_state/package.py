"""The one module that imports the tokenizers package. It raises ImportError for a release that is not known."""

import re

import tokenizers

_RELEASE = tuple(map(int, re.findall(r"\d+", str(getattr(tokenizers, "__version__", "")))[:3]))
if not (0, 22, 2) <= _RELEASE < (0, 24) or _RELEASE == (0, 23, 1):
    raise ImportError(f"tokpool does not know release {'.'.join(map(str, _RELEASE))} of the tokenizers package")

from tokenizers import (  # noqa: E402
    AddedToken,
    Encoding,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
)

__all__ = [
    "AddedToken",
    "Encoding",
    "Tokenizer",
    "decoders",
    "models",
    "normalizers",
    "pre_tokenizers",
    "processors",
]


def _stops_early() -> bool:
    backend = Tokenizer(models.WordLevel({"a": 0}, "a"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    backend.enable_truncation(1)
    return not backend.encode("a a").overflowing


def _shows_patterns() -> bool:
    backend = Tokenizer(models.WordLevel({}, ""))
    backend.normalizer = normalizers.Lowercase()
    backend.add_tokens(["A"])
    return bool(backend.id_to_token(0) == "a")


# Whether truncation leaves the words past `max_length` out of the overflow.
STOPS_EARLY = _stops_early()
# Whether `id_to_token` gives the normalized text that an added token matches. Such a release works that text out
# when the token is added or a normalizer is assigned. The others do it for all tokens whenever one is added.
SHOWS_PATTERNS = _shows_patterns()
