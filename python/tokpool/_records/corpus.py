"""Reads a file of a corpus a few megabytes at a time, with pyarrow: JSON Lines, plain or compressed, or Parquet."""

import functools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.json
import pyarrow.parquet as pq

from tokpool._errors import CommandError
from tokpool._records import prompts
from tokpool._records.prompts import CODECS, PARQUET, Chat
from tokpool._records.rows import Namer, without_nulls

_BLOCK_BYTES = 4 << 20
_LONGEST_LINE = 1 << 30
_BOM = b"\xef\xbb\xbf"
# The last three are pyarrow's for a value that Python cannot hold.
_UNREADABLE = (OSError, pa.ArrowException, UnicodeError, KeyError, OverflowError)


class Piece(NamedTuple):
    """Some records of a file."""

    # An Arrow column of texts, or chats.
    rows: Any | list[Chat]
    name: Namer
    # How much of the file has been read with them, from 0 to 1.
    progress: float


def pieces(path: Path, field: str | None) -> Iterator[Piece]:
    """The first record decides which key holds the text or the chat."""
    try:
        yield from _of_parquet(path, field) if _start(path) == PARQUET else _of_json_lines(path, field)
    except _UNREADABLE as error:
        raise CommandError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def unpacked(path: Path) -> bytes:
    """All of a compressed file, or a Parquet file's rows as JSON Lines."""
    try:
        if _start(path) != PARQUET:
            return b"".join(block for block, _ in _blocks(path))
        rows = without_nulls(pq.read_table(path).to_pylist(maps_as_pydicts="strict"))
        return "\n".join(json.dumps(row, default=str) for row in rows).encode()
    except _UNREADABLE as error:
        raise CommandError(f"{path}: {error}") from None


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(4)


def _of_parquet(path: Path, field: str | None) -> Iterator[Piece]:
    with pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
        metadata, done = file.metadata, 0
        if not metadata.num_rows:
            return
        columns = [name for name in file.schema_arrow.names if name in (field, *prompts.READ)] or None
        first = without_nulls(next(file.iter_batches(1, columns=columns)).to_pylist(maps_as_pydicts="strict")[0])
        key, is_chat = _kind(f"{path}, row 1", first, field)
        is_column = not is_chat and isinstance(first.get(key), str)
        size = sum(metadata.row_group(index).total_byte_size for index in range(metadata.num_row_groups))
        count = min(max(_BLOCK_BYTES * metadata.num_rows // max(size, 1), 1), 1 << 13)
        for batch in file.iter_batches(count, columns=[key] if is_column else columns, use_threads=False):
            name = functools.partial(_row, path, done)
            done += len(batch)
            if is_column and not batch[key].null_count:
                yield Piece(batch[key], name, done / metadata.num_rows)
            else:
                records = without_nulls(batch.to_pylist(maps_as_pydicts="strict"))
                yield Piece(_of_records(records, name, key, is_chat), name, done / metadata.num_rows)


def _row(path: Path, before: int, row: int) -> str:
    return f"{path}, row {before + row + 1}"


def _of_json_lines(path: Path, field: str | None) -> Iterator[Piece]:
    lines_before, kind = 0, None
    for block, progress in _blocks(path):
        name = functools.partial(_line, path, block, lines_before)
        if kind is None and any(_lines(block)):
            kind = _kind(name(0), next(_records(block, name)), field)
        if kind is not None:
            key, is_chat = kind
            texts = None if is_chat or key is None else _column(block, key)
            yield Piece(_of_records(_records(block, name), name, *kind) if texts is None else texts, name, progress)
        lines_before += block.count(b"\n") + (block.count(b"\r") - block.count(b"\r\n") if b"\r" in block else 0)


def _blocks(path: Path) -> Iterator[tuple[bytes, float]]:
    """Whole lines."""
    codec = next((name for start, name in CODECS.items() if _start(path).startswith(start)), None)
    with pa.OSFile(str(path)) as file, pa.input_stream(file, compression=codec) as stream:
        size, waiting = file.size(), list[bytes]()
        while more := stream.read(_BLOCK_BYTES):
            # A last carriage return may be half of a line's end.
            if end := (more.rfind(b"\n") + 1 or more.rfind(b"\r", 0, -1) + 1):
                yield b"".join([*waiting, memoryview(more)[:end]]), file.tell() / size
                waiting.clear()
            waiting.append(more[end:])
            if len(waiting) * _BLOCK_BYTES > _LONGEST_LINE:
                raise CommandError(f"{path}: a line is longer than {_LONGEST_LINE >> 20} MB")
        if rest := b"".join(waiting):
            yield rest, 1.0


def _lines(block: bytes) -> Iterator[tuple[int, bytes]]:
    """Those that are not blank. Joining files leaves byte order marks at their starts, and Windows a Ctrl-Z."""
    stripped = (line.lstrip(_BOM).strip(b" \t\x1a") for line in block.splitlines())
    return ((number, line) for number, line in enumerate(stripped, 1) if line)


def _line(path: Path, block: bytes, before: int, row: int) -> str:
    numbers = [number for number, _ in _lines(block)]
    return f"{path}, line {before + numbers[min(row, len(numbers) - 1)]}"


def _column(block: bytes, key: str) -> Any:
    """None unless each record has a string there. Reading them one by one then finds out why."""
    parsing = pyarrow.json.ParseOptions(pa.schema({key: pa.large_string()}), unexpected_field_behavior="ignore")
    reading = pyarrow.json.ReadOptions(use_threads=False, block_size=len(block) + 1)
    try:
        column = pyarrow.json.read_json(pa.BufferReader(block), reading, parsing)[key]
    except pa.ArrowInvalid:
        return None
    return None if column.null_count else column


def _records(block: bytes, name: Namer) -> Iterator[Any]:
    for row, (_, line) in enumerate(_lines(block)):
        try:
            yield json.loads(line.decode())
        except UnicodeDecodeError as error:
            cause = f"byte 0x{line[error.start]:02X} is not valid UTF-8; save the file as UTF-8"
            raise CommandError(f"{name(row)}: {cause}") from None
        except json.JSONDecodeError as error:
            cause = "it has a NUL byte; save the file as UTF-8" if 0 in line else f"{error.msg}: column {error.colno}"
            raise CommandError(f"{name(row)}: not one JSON value on a line ({cause})") from None
        except (ValueError, RecursionError):
            raise CommandError(f"{name(row)}: a number is too long, or the nesting too deep") from None


def _kind(place: str, record: Any, field: str | None) -> tuple[Any, bool]:
    """The key, if it is the record's own, and whether it holds a chat."""
    try:
        is_chat = isinstance(prompts.of_record(record, field)[0], Chat)
    except prompts.RecordError as error:
        raise CommandError(f"{place}: {error}") from None
    return (prompts.key_of(record, field) if isinstance(record, dict) else None) or field, is_chat


def _of_records(records: Any, name: Namer, key: str | None, is_chat: bool) -> Any:
    rows = []
    for row, record in enumerate(records):
        try:
            found = prompts.of_record(record, key)
        except prompts.RecordError as error:
            raise CommandError(f"{name(row)}: {error}") from None
        if len(found) != 1 or isinstance(found[0], Chat) != is_chat:
            raise CommandError(f"{name(row)}: expected one {'chat' if is_chat else 'text'} in each record")
        rows += found
    return rows if is_chat else pa.array(rows, pa.large_string())
