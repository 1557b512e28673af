"""From stretches of a chat's text to stretches of its ids, by what each token spells."""

import itertools
from typing import Any

from tokpool import _native
from tokpool._extras.chats.replies import Span


def in_tokens(tokenizer: Any, text: str, ids: list[int], spans: list[Span]) -> list[Span]:
    """A token that lies partly in a stretch counts to it. The stretches are in order."""
    if not spans:
        return []
    spelling = tokenizer._tokpool_spelling(ids)
    if (found := _native.token_spans(text, spans, ids, spelling)) is not None:
        return found

    # A normalizer has changed the text, so each piece of it is taken as its own tokens spell it.
    edges = [0, *itertools.chain(*spans), len(text)]
    rows = tokenizer(
        [text[start:end] for start, end in itertools.pairwise(edges)], add_special_tokens=False, verbose=False
    )
    pieces = [spelled(tokenizer, row) for row in rows["input_ids"]]
    moved = list(itertools.accumulate(map(len, pieces)))
    found = _native.token_spans("".join(pieces), list(zip(moved[:-1:2], moved[1::2], strict=True)), ids, spelling)
    if found is None:
        raise ValueError("the ids are not those of the template's text, so this tokenizer changes one or the other")
    return found


def spelled(tokenizer: Any, ids: list[int]) -> str:
    spelling = tokenizer._tokpool_spelling(ids)
    tokens = map(spelling.__getitem__, ids) if isinstance(spelling, dict) else spelling.token_bytes(ids)
    return b"".join(tokens).decode(errors="replace")
