"""The result of `encode_chat`. Importing it is quick, as `import tokpool` must be."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

from tokpool._stored import stored


class Found(NamedTuple):
    """In ids."""

    replies: list[tuple[int, int]]
    trained: list[tuple[int, int]]


def undetermined(cause: str) -> ValueError:
    return ValueError(f"the assistant's replies cannot be determined: {cause}")


@stored
class EncodedChat:
    """What `encode_chat` returns. The replies are found when they are first read."""

    __slots__ = ("_found", "ids", "messages")

    def __init__(self, ids: list[int], messages: list[Any], replies: Any, trained: Any = None) -> None:
        """`replies` may also be why they cannot be found, or a function that finds them. Pickles hold these."""
        self.ids, self.messages = ids, messages
        self._found: Found | str | Callable[[], Found] = replies
        if isinstance(replies, list):
            self._found = Found(replies, replies if trained is None else trained)

    @property
    def replies(self) -> list[tuple[int, int]]:
        """The start and the end in `ids` of each of the assistant's messages, or of its first stretch."""
        return self._find().replies

    @property
    def assistant_mask(self) -> list[int]:
        """For each id, 1 where a model is to learn it and 0 elsewhere."""
        mask = [0] * len(self.ids)
        for start, end in self._find().trained:
            mask[start:end] = [1] * (end - start)
        return mask

    def _find(self) -> Found:
        found = self._found
        if callable(found):
            try:
                found = found()
            except ValueError as error:
                found = str(error)
            self._found = found
        if isinstance(found, str):
            raise undetermined(found)
        return found

    def __reduce__(self) -> tuple[Any, ...]:
        with contextlib.suppress(ValueError):
            return EncodedChat, (self.ids, self.messages, *self._find())
        return EncodedChat, (self.ids, self.messages, self._found)

    def __repr__(self) -> str:
        return f"<EncodedChat of {len(self.messages)} messages in {len(self.ids)} tokens>"
