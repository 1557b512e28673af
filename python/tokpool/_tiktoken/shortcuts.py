"""Shortcuts past known Python code around tiktoken, which takes most of a call's time."""

import re
from typing import Any

from tokpool._fingerprints import check
from tokpool._stored import stored
from tokpool._tiktoken.core import Core

RUNS = check.IN_PYTHON["runs"].methods[0]


def why_unknown(name: str, instance: Any) -> str | None:
    """For an entry of `check.IN_PYTHON`."""
    own = check.watched(vars(instance))
    is_shifted = type(vars(instance).get("encode")) is Shifted
    return check.why_unknown(name, type(instance), own - {"encode"} if is_shifted else own)


class Tables:
    """What a tokenizer's tables allow. It is worked out again when tokens are added."""

    def __init__(self, tokenizer: Any) -> None:
        self._sources = _sources(tokenizer)
        self._added, self._split_at = dict(tokenizer._added_tokens_encoder), set(tokenizer.tokens_trie._tokens)
        ids, tokens = tokenizer.encoder, tokenizer.decoder
        self.ids_return = list(map(ids.get, tokens.values())) == list(tokens) and all(
            ids.get(token, id) == id for token, id in self._added.items()
        )
        # Where no token holds another, the trie finds what any search does.
        joined = "\0".join(self._split_at)
        is_simple = self._split_at and all(joined.count(token) == 1 for token in self._split_at)
        self._search = re.compile(f"({'|'.join(map(re.escape, self._split_at))})") if is_simple else None
        self._trie = tokenizer.tokens_trie

    def describes(self, tokenizer: Any) -> bool:
        same_tokens = self._added == tokenizer._added_tokens_encoder and self._split_at == self._trie._tokens
        return same_tokens and self._sources == _sources(tokenizer)

    def split(self, text: str) -> list[str]:
        if self._search is None or type(text) is not str or why_unknown("split", self._trie):
            return self._trie.split(text)  # type: ignore[no-any-return]
        # Looking for a few characters is much quicker than the search.
        parts = self._search.split(text) if any(first in text for first in self._trie.data) else [text]
        return list(filter(None, parts))


def _sources(tokenizer: Any) -> tuple[int, ...]:
    ids, tokens = tokenizer.encoder, tokenizer.decoder
    return id(ids), len(ids), id(tokens), len(tokens), id(tokenizer.tokens_trie)


class Direct:
    """What transformers' own `_encode_plus` and `tokenize` get as `self`, so that ids stay ids."""

    def __init__(self, tokenizer: Any, tables: Tables) -> None:
        self._tokpool_tokenizer, self.tokens_trie = tokenizer, tables
        # These are read for each added token in the text.
        self._added_tokens_encoder = tokenizer._added_tokens_encoder
        self._added_tokens_decoder = tokenizer._added_tokens_decoder

    def __getattr__(self, name: str) -> Any:
        return getattr(self._tokpool_tokenizer, name)

    def tokenize(self, text: str, **kwargs: Any) -> Any:
        return type(self._tokpool_tokenizer).tokenize(self, text, **kwargs)

    def _tokenize(self, text: str) -> list[tuple[list[int]]]:
        """The tuple passes for one token."""
        return [(self._tokpool_tokenizer.encode(text),)]

    def convert_tokens_to_ids(self, tokens: Any) -> list[int]:
        ids, convert = list[int](), self._tokpool_tokenizer._convert_token_to_id_with_added_voc
        for token in tokens:
            ids += token[0] if type(token) is tuple else (convert(token),)
        return ids


@stored
class Shifted:
    """In the `__dict__` of mistral-common's `Tekkenizer`, for its `encode`, which adds a number to each id."""

    def __init__(self, holder: Any) -> None:
        self._holder = holder

    def __call__(self, s: str, bos: bool, eos: bool) -> Any:
        holder, encoding, ids = self._holder, self._holder._model, None
        is_known = not why_unknown("encode", holder) and not why_unknown("encode", encoding)
        if is_known and isinstance(encoding._core_bpe, Core) and not encoding._special_tokens:
            ids = encoding._core_bpe.ids(s, False, holder.num_special_tokens)
        if ids is None:
            return type(holder).encode(holder, s, bos, eos)
        if bos:
            ids.insert(0, holder.bos_id)
        if eos:
            ids.append(holder.eos_id)
        return ids
