"""The records of a CSV or TSV file, as spreadsheets save them."""

import csv
import io
from collections.abc import Sequence
from typing import Any, NamedTuple

# In the order of preference. Programs also write tab-separated files in which a quote is just a character.
_DIALECTS: list[dict[str, Any]] = [{"delimiter": delimiter} for delimiter in ",;\t|"]
_DIALECTS.append({"delimiter": "\t", "quoting": csv.QUOTE_NONE})
# A header may have this many rows of titles above it.
_TITLES = 20


class TableError(ValueError):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line


class Row(NamedTuple):
    line: int
    # Without the empty ones at its end.
    cells: list[str]


def records(text: str, names: Sequence[str]) -> list[tuple[int, dict[str, str]]]:
    """The rows that have something in the one column with one of these names, each with its line."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    wanted = {_plain(name): name for name in names}
    # Of the ways to read the file in which it has such a header, only those with the most columns are tried.
    found = [(header, dialect) for dialect in _DIALECTS if (header := _header(_top(text, dialect), wanted))]
    if not found:
        rows = (row for dialect in _DIALECTS for row in _top(text, dialect))
        widest = max(rows, key=lambda row: sum(map(bool, row.cells)))
        columns = ", ".join(repr(cell.strip()[:40]) for cell in widest.cells)
        missing = f'no column is named "{names[0]}"' if len(names) == 1 else "no column is plainly the prompt"
        raise TableError(widest.line, f"{missing}; pick one of {columns} with --field, or name a file of lines .txt")
    most, errors = max(len(header.cells) for header, _ in found), []
    for header, dialect in found:
        try:
            if len(header.cells) == most:
                spaced = most > 1 and all(cell.startswith(" ") for cell in header.cells[1:])
                return _below(header, _rows(text, dialect | {"skipinitialspace": spaced}), wanted)
        except TableError as error:
            errors.append(error)
    raise errors[0]


def _plain(name: str) -> str:
    return name.strip().strip('"').casefold()


def _rows(text: str, dialect: dict[str, Any], most: int | None = None) -> list[Row]:
    """Those that are not blank."""
    reader, rows, line = csv.reader(io.StringIO(text), strict=most is None, **dialect), list[Row](), 1
    try:
        for cells in reader:
            while cells and not cells[-1].strip():
                cells.pop()
            rows += [Row(line, cells)] if cells else []
            line = reader.line_num + 1
            if len(rows) == most:
                break
    except csv.Error as error:
        raise TableError(line, f"a quote is not closed, or text follows it ({error})") from None
    return rows


def _top(text: str, dialect: dict[str, Any]) -> list[Row]:
    return _rows(text, dialect, _TITLES + 1)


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


def _below(header: Row, rows: list[Row], wanted: dict[str, str]) -> list[tuple[int, dict[str, str]]]:
    columns = [wanted.get(_plain(cell), _plain(cell)) for cell in header.cells]
    chosen = [column for column in columns if column in wanted.values()]
    if len(chosen) > 1:
        advice = "pick one with --field" if len(set(chosen)) > 1 else "rename one"
        raise TableError(header.line, f"the columns {' and '.join(chosen)} could each be the prompt; {advice}")
    found = []
    for line, cells in rows:
        if line <= header.line or (len(cells) > 1 and cells == header.cells):
            continue
        if len(cells) > len(columns):
            raise TableError(line, f"it has {len(cells)} cells and the header {len(columns)}; is a text not in quotes?")
        if (record := dict(zip(columns, cells, strict=False))).get(chosen[0], "").strip():
            found.append((line, {column: cell for column, cell in record.items() if cell}))
    return found
