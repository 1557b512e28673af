"""The records of a JSON file: values one after another, as in JSON Lines, or in arrays. No file is held whole."""

import json
import re
from collections.abc import Iterator
from typing import Any

from tokpool._records import batch
from tokpool._records.batch import Batch, RecordError
from tokpool._records.messages import is_message
from tokpool._records.text import UnreadableError, bad_byte

_BLANK = re.compile(r"\s*")
_DECODER = json.JSONDecoder()


def batches(blocks: Iterator[str]) -> Iterator[Batch]:
    cursor = _Cursor(blocks)
    while cursor.next_char():
        if not cursor.item and (found := cursor.whole_lines()):
            yield found
            continue
        places, values, end = list[tuple[int, int]](), list[Any](), cursor.offset + batch.SIZE
        while cursor.offset < end and cursor.next_char():
            for place, value in cursor.step():
                places.append(place)
                values.append(value)
        yield Batch(values, _namer(places))
    if cursor.item:
        raise UnreadableError(cursor.line, "not JSON (the file ends inside an array)")


def _namer(places: list[tuple[int, int]]) -> batch.Namer:
    return lambda row: "line {}, item {}".format(*places[row]) if places[row][1] else f"line {places[row][0]}"


class _Cursor:
    def __init__(self, blocks: Iterator[str]) -> None:
        self._blocks, self._text, self._at = blocks, "", 0
        # Characters passed, and the line that they reach.
        self.offset, self.line = 0, 1
        # The number of the next item in an array of records, and 0 outside one.
        self.item = 0

    def next_char(self) -> str:
        """After white space. Empty at the file's end."""
        while True:
            self._move(_BLANK.match(self._text, self._at).end())  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def whole_lines(self) -> Batch | None:
        """All that has been read, in one call of the parser, if each line is an object."""
        text, first = self._text[self._at : self._text.rfind("\n") + 1].rstrip(), self.line
        count = text.count("\n") + 1
        joined = text.replace("}\n{", "},{")
        if not text.startswith("{") or "\n" in joined or bad_byte(text):
            return None
        try:
            values = json.loads(f"[{joined}]")
        except (ValueError, RecursionError):
            return None
        if len(values) != count:
            return None
        self._move(self._at + len(text))
        return Batch(values, lambda row: f"line {first + row}")

    def step(self) -> Iterator[tuple[tuple[int, int], Any]]:
        """The next record with its line and its item's number, or nothing at a bracket."""
        char, place = self.next_char(), (self.line, self.item)
        if char == "]" and self.item:
            self._move(self._at + 1)
            self.item = 0
        elif char == "[" and not self.item and not self._starts_a_chat():
            self._move(self._at + 1)
            self.item = 1
        else:
            yield place, self._record()

    def _starts_a_chat(self) -> bool:
        try:
            return is_message(self._decode(1)[0])
        except RecordError:
            return False

    def _record(self) -> Any:
        try:
            value, end = self._decode(0)
        except RecordError as error:
            if self.item:
                raise UnreadableError(self.line, str(error)) from None
            self._pass_a_bad_record()
            return error
        value = bad_byte(self._text[self._at : end]) or value
        self._move(end)
        if self.item:
            if (char := self.next_char()) not in (",", "]", ""):
                raise UnreadableError(self.line, "not JSON (there is no comma between two items)")
            self._move(self._at + (char == ","))
            self.item += 1
        return value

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
                is_stray = not (ahead or self.item or isinstance(value, dict | list) or self._ends_its_line(end))
                if is_stray:
                    raise RecordError("not JSON (more follows a value on its line)")
                return value, end

    def _ends_its_line(self, end: int) -> bool:
        return re.compile(r"[ \t]*(\n|\Z)").match(self._text, end) is not None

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
        self.offset += place - self._at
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
