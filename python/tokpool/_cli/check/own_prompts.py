"""The user's own prompts. Of more than there is time to compare, an even sample is kept."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tokpool._errors import CommandError
from tokpool._records import files, prompts
from tokpool._records.batch import RecordError
from tokpool._records.keys import Choice
from tokpool._records.prompts import OddRecordError, Prompt

_MOST_CHARS = 64 << 20


@dataclasses.dataclass
class OwnPrompts:
    prompts: list[Prompt] = dataclasses.field(default_factory=list)
    # Of all, kept or not.
    count: int = 0
    # Records that hold no text or chat, and the first one's place and cause.
    skipped: int = 0
    first_skipped: str | None = None

    @classmethod
    def of(cls, paths: Sequence[Path], choice: Choice) -> "OwnPrompts":
        found, stride, chars = cls(), 1, 0
        for path in paths:
            before = found.count
            for prompt in (prompt for file in files.listing([path]).files for prompt in found._read(file, choice)):
                if found.count % stride == 0:
                    found.prompts.append(prompts.as_a_server_takes(prompt))
                    chars += len(str(prompt)) + 200
                found.count += 1
                if chars > _MOST_CHARS:
                    found.prompts, stride, chars = found.prompts[::2], 2 * stride, chars // 2
            if found.count == before:
                raise CommandError(f"{path} has no prompts" + f": {found.first_skipped}" * bool(found.skipped))
        return found

    def _read(self, path: Path, choice: Choice) -> Iterator[Prompt]:
        for batch in files.batches(path, choice):
            for row, record in enumerate(_as_list(batch.records, choice)):
                try:
                    found = list(filter(None, prompts.of_record(record, choice, needs_answers=False)[0]))
                    if not found:
                        raise OddRecordError("its text is empty")
                    yield from found
                except OddRecordError as error:
                    self.skipped += 1
                    self.first_skipped = self.first_skipped or f"{batch.name(row)}: {error}"
                except RecordError as error:
                    raise CommandError(f"{batch.name(row)}: {error}") from None


def _as_list(records: Any, choice: Choice) -> list[Any]:
    """Only Parquet needs pyarrow."""
    if isinstance(records, list):
        return records
    from tokpool._records.rows import records_of

    return records_of(records, choice.may_need)
