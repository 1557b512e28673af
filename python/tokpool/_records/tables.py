"""The records of a CSV or TSV file, as spreadsheets save them."""

import csv
import io
import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from tokpool._records import batch, keys
from tokpool._records.batch import Batch, RecordError
from tokpool._records.keys import Choice
from tokpool._records.text import UnreadableError, bad_byte, in_batches

# In the order of preference. Programs also write tab-separated files in which a quote is just a character.
_DIALECTS: list[dict[str, Any]] = [{"delimiter": delimiter} for delimiter in ",;\t|"]
_DIALECTS.append({"delimiter": "\t", "quoting": csv.QUOTE_NONE})
# A header may have this many rows of titles above it.
_TITLES = 20


class Row(NamedTuple):
    line: int
    # Without the empty ones at its end.
    cells: list[str]


def batches(start: str, lines: Iterable[str], choice: Choice) -> Iterator[Batch]:
    """`start`, the first of the text, shows the header and the dialect. An empty cell is no value."""
    csv.field_size_limit(max(csv.field_size_limit(), batch.LONGEST_RECORD))
    wanted = {_plain(name): name for name in choice.wanted}
    header, dialect = _header_and_dialect(start, wanted, choice)
    known = {_plain(name): name for name in (*keys.BESIDE, "completion", *choice.keep)} | wanted
    columns = [known.get(_plain(cell), cell.strip()) for cell in header.cells]
    if twice := [name for name in known.values() if columns.count(name) > 1]:
        raise UnreadableError(header.line, f'two columns are named "{twice[0]}"; rename one')
    # A row with nothing in these is a total, a note or an empty one.
    telling = [name for name in columns if name in wanted.values() or (not choice.keys and keys.names_an_answer(name))]

    def records() -> Iterator[tuple[str, Any, int]]:
        for line, cells in _rows(lines, dialect):
            if line <= header.line or (len(cells) > 1 and cells == header.cells):
                continue
            record, text = {name: cell for name, cell in zip(columns, cells, strict=False) if cell}, "".join(cells)
            if len(cells) > len(columns):
                cause = f"it has {len(cells)} cells and the header {len(columns)}; is a text not in quotes?"
                yield f"line {line}", RecordError(cause), len(text)
            elif any(record.get(name, "").strip() for name in telling):
                yield f"line {line}", bad_byte(text) or record, len(text)

    return in_batches(records(), columns)


def _header_and_dialect(start: str, wanted: dict[str, str], choice: Choice) -> tuple[Row, dict[str, Any]]:
    found = [(header, dialect) for dialect in _DIALECTS if (header := _header(_top(start, dialect), wanted))]
    if not found:
        rows = (row for dialect in _DIALECTS for row in _top(start, dialect))
        widest = max(rows, key=lambda row: sum(map(bool, row.cells)))
        columns = ", ".join(repr(cell.strip()[:40]) for cell in widest.cells)
        missing = f'no column is named "{choice.keys[0]}"' if choice.keys else "no column is plainly the prompt"
        advice = "encode's --prompt and --reply make a chat of several, and a file of lines needs the name .txt"
        raise UnreadableError(widest.line, f"{missing}; pick one of {columns} with --field ({advice})")
    # Of the ways to read the file in which it has such a header, only those with the most columns are tried.
    most = max(len(header.cells) for header, _ in found)
    ways = [
        (header, dialect | {"skipinitialspace": _is_spaced(header)})
        for header, dialect in found
        if len(header.cells) == most
    ]
    return next((way for way in ways if _fits(start, *way)), ways[0])


def _is_spaced(header: Row) -> bool:
    return len(header.cells) > 1 and all(cell.startswith(" ") for cell in header.cells[1:])


def _fits(start: str, header: Row, dialect: dict[str, Any]) -> bool:
    try:
        rows = _rows(io.StringIO(start), dialect)
        return all(len(cells) <= len(header.cells) for line, cells in rows if line > header.line)
    except UnreadableError as error:
        # The rest of a long file may close the quote.
        return len(start.encode()) >= batch.SIZE // 2 and "end of data" in str(error)


def _plain(name: str) -> str:
    return name.strip().strip('"').casefold()


def _rows(lines: Iterable[str], dialect: dict[str, Any], *, strict: bool = True) -> Iterator[Row]:
    """Those that are not blank."""
    reader, line = csv.reader(lines, strict=strict, **dialect), 1
    try:
        for cells in reader:
            while cells and not cells[-1].strip():
                cells.pop()
            if cells:
                yield Row(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise UnreadableError(line, f"a quote is not closed, or text follows it ({error})") from None


def _top(start: str, dialect: dict[str, Any]) -> list[Row]:
    return list(itertools.islice(_rows(io.StringIO(start), dialect, strict=False), _TITLES + 1))


def _header(rows: list[Row], wanted: dict[str, str]) -> Row | None:
    """A title or a prompt may read just like a column's name, but a header is wider than every row above it."""
    width = 0
    for row, below in zip(rows, [*rows[1:], Row(0, [])], strict=False):
        # With one column, a title is as wide as the header.
        if _names(row, wanted) and (len(row.cells) > width or width == 1):
            is_title = len(row.cells) == 1 < len(below.cells) and _names(below, wanted)
            return below if is_title else row
        width = max(width, len(row.cells))
    return None


def _names(row: Row, wanted: dict[str, str]) -> bool:
    return any(_plain(cell) in wanted for cell in row.cells)
