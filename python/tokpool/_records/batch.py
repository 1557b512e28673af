"""What every reader of a file gives."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

# From a row's index to words for an error.
Namer = Callable[[int], str]

# A batch has about this many bytes or characters.
SIZE = 4 << 20
LONGEST_RECORD = 1 << 30


class RecordError(ValueError):
    """A bad record, after which the file can be read on. The message has the cause, but not the place."""


class Batch(NamedTuple):
    # A list, with a RecordError for each record that cannot be read, or an Arrow record batch.
    records: Any
    name: Namer
    # The keys that the file declares for all records, as a table's header does.
    columns: Collection[str] = ()
