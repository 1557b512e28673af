"""The text of a file, plain or compressed, a block at a time."""

import bz2
import codecs
import gzip
import io
import json
import lzma
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from tokpool._records import batch
from tokpool._records.batch import Batch, RecordError


class UnreadableError(ValueError):
    """The file cannot be read from this line on."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line


def _zstd(file: Any) -> Any:
    import pyarrow as pa

    return io.BufferedReader(pa.input_stream(file, compression="zstd"))


# By how a file starts.
_CODECS: dict[bytes, Callable[[Any], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ\0": lzma.open,
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": _zstd,
}


class Block(NamedTuple):
    # UTF-8 whose lines end with "\n". So does it, unless its last line is very long.
    data: bytes
    lines: int


def blocks(file: io.BufferedReader) -> Iterator[Block]:
    unpack = next((codec for start, codec in _CODECS.items() if re.match(start, file.peek(16))), None)
    line = 1
    for data in _in_utf8(unpack(file) if unpack else file):
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data
        if 0 in data:
            line += data.count(b"\n", 0, data.index(0))
            raise UnreadableError(line, "it has a NUL byte, so this is not text; save the file as UTF-8")
        # Joining files leaves their byte order marks at the starts of lines, and on Windows a Ctrl-Z at the end.
        data = re.sub(b"(?m)^(?:\xef\xbb\xbf)+", b"", data) if 0xEF in data and codecs.BOM_UTF8 in data else data
        yield (block := Block(data.removesuffix(b"\x1a"), data.count(b"\n")))
        line += block.lines


def _in_utf8(binary: Any) -> Iterator[bytes]:
    start = binary.peek(4)[:4]
    # A lone NUL at the very start would pass for UTF-16.
    has_lone_nul = start.count(0) == start[:2].count(0) == 1 and len(start) > 2
    if has_lone_nul or (encoding := json.detect_encoding(start)).startswith("utf-8"):
        while data := binary.read(batch.SIZE) + binary.readline(batch.SIZE):
            yield data + binary.read(1) if data.endswith(b"\r") and binary.peek(1).startswith(b"\n") else data
    else:
        text = io.TextIOWrapper(binary, encoding)
        while more := text.read(batch.SIZE) + text.readline(batch.SIZE):
            yield more.encode()


def decoded(blocks: Iterable[Block]) -> Iterator[str]:
    """A bad byte becomes a lone surrogate."""
    return codecs.iterdecode((block.data for block in blocks), "utf-8", "surrogateescape")


def bad_byte(text: str) -> RecordError | None:
    try:
        # Many times as quick as a search.
        _ = text.isascii() or text.encode("utf-16")
    except UnicodeEncodeError as error:
        return RecordError(f"byte 0x{ord(text[error.start]) & 0xFF:02X} is not valid UTF-8; save the file as UTF-8")
    return None


def lines(blocks: Iterable[Block]) -> Iterator[str]:
    """With their ends."""
    waiting, count = list[str](), 0
    for block in decoded(blocks):
        *whole, rest = block.split("\n")
        if whole:
            whole[0] = "".join([*waiting, whole[0]])
            waiting.clear()
        yield from (line + "\n" for line in whole)
        waiting.append(rest)
        count += len(whole)
        if sum(map(len, waiting)) > batch.LONGEST_RECORD:
            raise UnreadableError(count + 1, f"it is longer than {batch.LONGEST_RECORD >> 20} MB")
    if rest := "".join(waiting):
        yield rest


def in_batches(records: Iterable[tuple[str, Any, int]], columns: Iterable[str] = ()) -> Iterator[Batch]:
    """Of records, each with its place before it and its size after it."""
    places, values, total = list[str](), list[Any](), 0
    for place, value, size in records:
        places.append(place)
        values.append(value)
        # A small record takes far more memory as objects than as text.
        if (total := total + size + 300) >= batch.SIZE:
            yield Batch(values, places.__getitem__, tuple(columns))
            places, values, total = [], [], 0
    if values:
        yield Batch(values, places.__getitem__, tuple(columns))


def line_batches(blocks: Iterable[Block]) -> Iterator[Batch]:
    """Each line that is not blank is a record."""
    numbered = enumerate(lines(blocks), 1)
    return in_batches(
        (f"line {number}", bad_byte(line) or line.removesuffix("\n"), len(line))
        for number, line in numbered
        if not line.isspace()
    )
