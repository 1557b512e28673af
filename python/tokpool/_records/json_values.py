"""The records of a JSON file: values one after another, as in JSON Lines, or in arrays. No file is held whole."""

import functools
import itertools
import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from tokpool._records import batch
from tokpool._records.batch import Batch, RecordError
from tokpool._records.messages import is_message
from tokpool._records.text import Block, UnreadableError, bad_byte, decoded, in_batches

_BLANK = re.compile(r"\s*")
_LINE_END = re.compile(r"[ \t]*(\n|\Z)")
_DECODER = json.JSONDecoder()


def batches(blocks: Iterator[Block], as_arrow: Callable[[bytes], Any]) -> Iterator[Batch]:
    """`as_arrow` is offered each block that starts with a record, and gives its records or None."""
    line = 1
    for block in blocks:
        is_whole = block.data.endswith(b"\n")
        if is_whole and (records := as_arrow(block.data)) is not None and len(records) == block.lines:
            yield Batch(records, functools.partial(_line, line), records.column_names)
            line += block.lines
            continue
        cursor = _Cursor(decoded(itertools.chain([block], blocks)), line)
        yield from in_batches(cursor.records())
        line = cursor.line


def _line(first: int, row: int) -> str:
    return f"line {first + row}"


class _Cursor:
    def __init__(self, blocks: Iterator[str], line: int) -> None:
        self._blocks, self._text, self._at, self.line = blocks, "", 0, line
        # The number of the next item in an array of records, and 0 outside one.
        self._item = 0

    def records(self) -> Iterator[tuple[str, Any, int]]:
        """As `in_batches` takes them, up to where a block ends between two lines."""
        while not self._is_between_blocks() and (char := self._next_char()):
            if char == "]" and self._item:
                self._move(self._at + 1)
                self._item = 0
            elif char == "[" and not self._item and not self._starts_a_chat():
                self._move(self._at + 1)
                self._item = 1
            else:
                place = f"line {self.line}, item {self._item}" if self._item else f"line {self.line}"
                yield place, *self._record()
        if self._item:
            raise UnreadableError(self.line, "not JSON (the file ends inside an array)")

    def _is_between_blocks(self) -> bool:
        self._move(_BLANK.match(self._text, self._at).end())  # type: ignore[union-attr]
        return self._at == len(self._text) and self._text.endswith("\n") and not self._item

    def _next_char(self) -> str:
        """After white space. Empty at the file's end."""
        while True:
            self._move(_BLANK.match(self._text, self._at).end())  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def _starts_a_chat(self) -> bool:
        try:
            return is_message(self._decode(1)[0])
        except RecordError:
            return False

    def _record(self) -> tuple[Any, int]:
        """And its size."""
        try:
            value, end = self._decode(0)
        except RecordError as error:
            if self._item:
                raise UnreadableError(self.line, str(error)) from None
            self._pass_a_bad_record()
            return error, 0
        value, size = bad_byte(self._text[self._at : end]) or value, end - self._at
        self._move(end)
        if self._item:
            if (char := self._next_char()) not in (",", "]", ""):
                raise UnreadableError(self.line, "not JSON (there is no comma between two items)")
            self._move(self._at + (char == ","))
            self._item += 1
        return value, size

    def _decode(self, ahead: int) -> tuple[Any, int]:
        """The value that starts so far ahead, and its end."""
        while True:
            try:
                start = _BLANK.match(self._text, self._at + ahead).end()  # type: ignore[union-attr]
                value, end = _DECODER.raw_decode(self._text, start)
            except json.JSONDecodeError as error:
                may_be_cut = error.msg.startswith("Unterminated") or error.pos + 16 > len(self._text)
                line = self.line + self._text.count("\n", self._at, error.pos)
                if not (may_be_cut and self._read_more()):
                    raise RecordError(f"not JSON ({error.msg}: line {line}, column {error.colno})") from None
            except (ValueError, RecursionError):
                raise RecordError("a number is too long, or the nesting too deep") from None
            else:
                # In `"a" b`, as in a line of prose or of a broken object, the string is no record.
                is_stray = not (ahead or self._item or isinstance(value, dict | list) or self._ends_its_line(end))
                if is_stray:
                    raise RecordError("not JSON (more follows a value on its line)")
                return value, end

    def _ends_its_line(self, end: int) -> bool:
        return _LINE_END.match(self._text, end) is not None

    def _pass_a_bad_record(self) -> None:
        """Its line, and those of an indented record: the ones that are indented further, or close it."""
        indent = self._at - self._text.rfind("\n", 0, self._at) - 1
        next_record = re.compile(rf"\n[ \t]{{0,{indent}}}(?=[^\s\]}}])")
        while not (found := next_record.search(self._text, self._at)):
            if not self._read_more():
                return self._move(len(self._text))
        return self._move(found.end())

    def _move(self, place: int) -> None:
        self.line += self._text.count("\n", self._at, place)
        self._at = place

    def _read_more(self) -> bool:
        """At least as much as is waiting, so that a long record is parsed only a few times."""
        waiting, more, size = self._text[self._at :], list[str](), 0
        if len(waiting) > batch.LONGEST_RECORD:
            raise UnreadableError(self.line, f"a record is longer than {batch.LONGEST_RECORD >> 20} MB")
        while size <= len(waiting) and (block := next(self._blocks, None)) is not None:
            more.append(block)
            size += len(block)
        if more:
            self._text, self._at = "".join([waiting, *more] if waiting else more), 0
        return bool(more)
