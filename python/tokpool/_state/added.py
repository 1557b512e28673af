"""Added tokens: read from a backend, and given to another with the same ids."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from tokpool._errors import is_panic
from tokpool._state.package import SHOWS_PATTERNS, AddedToken, Tokenizer, models

_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")


class Added(NamedTuple):
    """Pickles hold these fields, in this order."""

    id: int
    content: str
    shown: str
    single_word: bool
    lstrip: bool
    rstrip: bool
    normalized: bool
    # A token that was added as special and then again as ordinary is listed as ordinary, but acts as before.
    acts_special: bool
    special: bool

    @property
    def pattern(self) -> str:
        """The text that it matches, or "" if the engine must work that out."""
        return self.shown if SHOWS_PATTERNS and self.normalized else ""

    def token(self) -> AddedToken:
        return AddedToken(self.content, **{flag: getattr(self, flag) for flag in _FLAGS})


def read_all(backend: Tokenizer) -> dict[int, Added]:
    return {id: _read(backend, id, token) for id, token in sorted(backend.get_added_tokens_decoder().items())}


def add_and_read(
    backend: Tokenizer, has: Mapping[int, Added], add: Callable[[Tokenizer], Any]
) -> tuple[Any, dict[int, Added]]:
    """Adds tokens, and reads just those, whatever the number of others. `has` are some that the backend has."""
    add(scratch := Tokenizer(models.WordLevel({}, "")))
    given = scratch.get_added_tokens_decoder().values()

    def is_there(token: AddedToken) -> bool:
        old = has.get(backend.token_to_id(token.content))
        return old is not None and all(getattr(old, name) == getattr(token, name) for name in ("content", *_FLAGS))

    # The backend would build its search for all added tokens anew, to no effect.
    if given and all(map(is_there, given)) and add(scratch) == 0:
        return 0, {}
    result = add(backend)
    tokens = {backend.token_to_id(token.content): token for token in given}
    return result, {id: _read(backend, id, token) for id, token in tokens.items()}


def add_with_ids(backend: Tokenizer, added: Iterable[Added]) -> None:
    """Gives the backend these tokens with these very ids, which a placeholder model dictates."""
    added, model = tuple(added), backend.model
    backend.model = models.WordLevel({token.content: token.id for token in added}, "")
    # What a token keeps from an earlier addition comes about only by adding it twice.
    twice = [a for a in added if a.acts_special != a.special or (a.shown != a.content and not a.normalized)]
    earlier = [AddedToken(a.content, special=a.acts_special, normalized=a.shown != a.content) for a in twice]
    Tokenizer.add_tokens(backend, earlier + [token.token() for token in added])
    backend.model = model


def _read(backend: Tokenizer, id: int, token: AddedToken) -> Added:
    def decoded(skip: bool) -> str:
        try:
            return str(Tokenizer.decode(backend, [id], skip))
        except BaseException as error:
            if not is_panic(error):
                raise
            return ""

    shown, content, special = backend.id_to_token(id), token.content, token.special
    acts_special = special or (shown == content and decoded(True) != decoded(False))
    return Added(
        id, content, shown, token.single_word, token.lstrip, token.rstrip, token.normalized, acts_special, special
    )
