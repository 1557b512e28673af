"""The result of `encode_chat`. Importing it is quick, as `import tokpool` must be."""

import contextlib
from collections.abc import Callable
from typing import Any

from tokpool._stored import stored


@stored
class EncodedChat:
    """What `encode_chat` returns. The replies are found when they are first read."""

    __slots__ = ("_replies", "ids", "messages")

    def __init__(self, ids: list[int], messages: list[Any], replies: "_Replies") -> None:
        self.ids, self.messages, self._replies = ids, messages, replies

    @property
    def replies(self) -> list[tuple[int, int]]:
        """The start and the end in `ids` of each of the assistant's messages."""
        found = self._replies
        if callable(found):
            try:
                found = found()
            except ValueError as error:
                found = str(error)
            self._replies = found
        if isinstance(found, str):
            raise ValueError(f"the assistant's replies cannot be determined: {found}")
        return found

    @property
    def assistant_mask(self) -> list[int]:
        """For each id, 1 inside a reply and 0 elsewhere."""
        mask = [0] * len(self.ids)
        for start, end in self.replies:
            mask[start:end] = [1] * (end - start)
        return mask

    def __reduce__(self) -> tuple[Any, ...]:
        with contextlib.suppress(ValueError):
            _ = self.replies
        return EncodedChat, (self.ids, self.messages, self._replies)

    def __repr__(self) -> str:
        return f"<EncodedChat of {len(self.messages)} messages in {len(self.ids)} tokens>"


# The replies, why they cannot be found, or how to find them.
_Replies = list[tuple[int, int]] | str | Callable[[], list[tuple[int, int]]]
