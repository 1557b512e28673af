"""The text of a file, plain or compressed, a block at a time."""

import bz2
import gzip
import io
import json
import lzma
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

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


def blocks(file: io.BufferedReader) -> Iterator[str]:
    """Each ends with a line, unless that is very long. Every line end is "\\n", and a bad byte is a lone surrogate."""
    unpack = next((codec for start, codec in _CODECS.items() if re.match(start, file.peek(16))), None)
    binary = unpack(file) if unpack else file
    start = binary.peek(4)[:4]
    # A lone NUL at the very start would pass for UTF-16.
    encoding = "utf-8" if start.count(0) == start[:2].count(0) == 1 and len(start) > 2 else json.detect_encoding(start)
    text, line = io.TextIOWrapper(binary, encoding, "surrogateescape"), 1
    while block := text.read(batch.SIZE) + text.readline(batch.SIZE):
        if "\0" in block:
            line += block.count("\n", 0, block.index("\0"))
            raise UnreadableError(line, "it has a NUL byte, so this is not text; save the file as UTF-8")
        # Joining files leaves their byte order marks at the starts of lines, and on Windows a Ctrl-Z at the end.
        yield (re.sub("(?m)^\ufeff+", "", block) if "\ufeff" in block else block).removesuffix("\x1a")
        line += block.count("\n")


def bad_byte(text: str) -> RecordError | None:
    try:
        # Many times as quick as a search.
        _ = text.isascii() or text.encode("utf-16")
    except UnicodeEncodeError as error:
        return RecordError(f"byte 0x{ord(text[error.start]) & 0xFF:02X} is not valid UTF-8; save the file as UTF-8")
    return None


def lines(blocks: Iterable[str]) -> Iterator[str]:
    """With their ends."""
    waiting, count = list[str](), 0
    for block in blocks:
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


def in_batches(records: Iterable[tuple[int, Any, int]], columns: Iterable[str] = ()) -> Iterator[Batch]:
    """Of records, each with its line before it and its size after it."""
    numbers, values, total = list[int](), list[Any](), 0

    def full(numbers: list[int], values: list[Any]) -> Batch:
        return Batch(values, lambda row: f"line {numbers[row]}", tuple(columns))

    for line, value, size in records:
        numbers.append(line)
        values.append(value)
        # A small record takes far more memory as objects than as text.
        if (total := total + size + 100) >= batch.SIZE:
            yield full(numbers, values)
            numbers, values, total = [], [], 0
    if values:
        yield full(numbers, values)


def line_batches(blocks: Iterable[str]) -> Iterator[Batch]:
    """Each line that is not blank is a record."""
    numbered = enumerate(lines(blocks), 1)
    return in_batches(
        (number, bad_byte(line) or line.removesuffix("\n"), len(line))
        for number, line in numbered
        if not line.isspace()
    )
