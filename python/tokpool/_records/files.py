"""Reads the user's file of prompts: lines of text, JSON or a table."""

import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tokpool._errors import CommandError
from tokpool._records import prompts, tables
from tokpool._records.prompts import Prompt

_BLANK = re.compile(r"\s*")


class FileError(CommandError):
    """The user's file cannot be read. The message has the place and the cause."""


class Found(NamedTuple):
    prompts: list[Prompt]
    # The place and the cause, for each record that holds no text or chat.
    odd: list[str]


def read(path: Path, field: str | None = None) -> Found:
    text, suffix = _text(path)
    if not text.strip():
        found = Found([], [])
    elif suffix in (".jsonl", ".ndjson", ".json") or ((field or suffix != ".txt") and _looks_like_json(text, field)):
        found = _of_records(_json_records(text, path), field)
    elif suffix in (".csv", ".tsv", ".tab") or field:
        found = _of_records(_table_records(text, path, field), field)
    else:
        found = Found([line for line in text.split("\n") if line.strip()], [])
    if not found.prompts:
        raise FileError(found.odd[0] if found.odd else f"{path}: the file has no prompts")
    return found


def _unpacked(path: Path) -> tuple[bytes, str]:
    """The bytes, and the suffix that says what they are."""
    data = path.read_bytes()
    if not data.startswith((prompts.PARQUET + b"\x15", *prompts.CODECS)):
        return data, path.suffix.lower()
    try:
        from tokpool._records import corpus
    except ImportError:
        raise FileError(f'{path}: to read Parquet, gzip or zstd, `pip install "tokpool[corpus]"`') from None
    return corpus.unpacked(path), ".jsonl" if data.startswith(prompts.PARQUET) else Path(path.stem).suffix.lower()


def _text(path: Path) -> tuple[str, str]:
    """With "\\n" for every line end, and with its suffix."""
    try:
        data, suffix = _unpacked(path)
        text = io.StringIO(data.decode(json.detect_encoding(data)), newline=None).read()
    except OSError as error:
        raise FileError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = len((error.object[: error.start] + b".").splitlines())
        cause = f"byte 0x{error.object[error.start]:02X} is not valid {error.encoding.upper()}"
        raise FileError(f"{path}, line {line}: {cause}; save the file as UTF-8") from None
    # A lone NUL at the very start would pass for UTF-16.
    if "\0" in text or data.count(0) == data[:2].count(0) == 1:
        line = text.partition("\0")[0].count("\n") + 1
        raise FileError(f"{path}, line {line}: it has a NUL byte, so this is not text; save the file as UTF-8")
    # Joining files leaves their byte order marks at the starts of lines, and on Windows a Ctrl-Z at the end.
    return re.sub("(?m)^\ufeff+", "", text.removesuffix("\x1a")), suffix


def _looks_like_json(text: str, field: str | None) -> bool:
    first_line = text.lstrip().partition("\n")[0]
    if first_line.startswith("{") and any(f'"{key}"' in first_line for key in ([field] if field else prompts.KEYS)):
        return True
    try:
        return isinstance(whole := json.loads(text), list) and all(isinstance(item, dict) for item in whole)
    except (ValueError, RecursionError):
        return False


def _json_records(text: str, path: Path) -> Iterator[tuple[str, Any]]:
    """Values one after another, as in JSON Lines. An array stands for its items, unless it is a chat."""
    decoder, line, start, end = json.JSONDecoder(), 1, 0, 0
    while (after_blank := _BLANK.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        line, start = line + text.count("\n", start, after_blank), after_blank
        place = f"{path}, line {line}"
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise FileError(f"{place}: not JSON ({error.msg}: line {error.lineno}, column {error.colno})") from None
        except (ValueError, RecursionError):
            raise FileError(f"{place}: a number is too long, or the nesting too deep") from None
        if isinstance(value, list) and not prompts.is_chat(value):
            yield from ((f"{place}, item {number}", item) for number, item in enumerate(value, 1))
        else:
            yield place, value


def _table_records(text: str, path: Path, field: str | None) -> Iterator[tuple[str, Any]]:
    try:
        records = tables.records(text, [field] if field else prompts.KEYS)
    except tables.TableError as error:
        raise FileError(f"{path}, line {error.line}: {error}") from None
    return ((f"{path}, line {line}", record) for line, record in records)


def _of_records(records: Iterator[tuple[str, Any]], field: str | None) -> Found:
    found = Found([], [])
    for place, record in records:
        try:
            found.prompts.extend(map(prompts.as_a_server_takes, prompts.of_record(record, field)))
        except prompts.OddRecordError as error:
            found.odd.append(f"{place}: {error}")
        except prompts.RecordError as error:
            raise FileError(f"{place}: {error}") from None
    return found
