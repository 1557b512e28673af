"""The one reader of users' files: which files a folder stands for, and the records of each."""

import itertools
import lzma
import os
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tokpool._errors import CommandError
from tokpool._records import json_values, tables, text
from tokpool._records.batch import Batch
from tokpool._records.keys import Choice

_JSON, _TABLES = (".jsonl", ".ndjson", ".json"), (".csv", ".tsv", ".tab")
_PACKED = (".gz", ".zst", ".zstd", ".bz2", ".xz")
SUFFIXES = (*_JSON, *_TABLES, ".txt", ".parquet", *_PACKED)


class Listing(NamedTuple):
    files: list[Path]
    # In folders, with a suffix that is not read.
    others: list[Path]


def listing(paths: Iterable[Path], without: Path | None = None) -> Listing:
    """A folder stands for the files in and below it, in sorted order, but for those in the folder `without`."""
    found = Listing([], [])
    for path in paths:
        if not path.is_dir():
            found.files.append(path)
            continue
        inside = sorted(_below(path, without and without.resolve()))
        if not (known := [file for file in inside if file.suffix.lower() in SUFFIXES]):
            raise CommandError(f"{path} has no file that ends with one of {', '.join(SUFFIXES)}")
        found.files.extend(known)
        found.others.extend(file for file in inside if file.suffix.lower() not in SUFFIXES)
    return found


def _below(folder: Path, without: Path | None) -> Iterator[Path]:
    """Names that start with a dot or an underscore are tools' own files, as pyarrow and Spark have it."""
    if folder.resolve() == without:
        return
    for path in folder.iterdir():
        if not path.name.startswith((".", "_")):
            yield from _below(path, without) if path.is_dir() else [path]


def batches(
    path: Path,
    choice: Choice,
    on_progress: Callable[[int], object] = int,
    as_arrow: Callable[[bytes], Any] = lambda _: None,
) -> Iterator[Batch]:
    """`on_progress` is told how many bytes have been read. `as_arrow` may read a block of JSON Lines."""
    try:
        with path.open("rb") as file:
            if file.peek(5).startswith(b"PAR1\x15"):
                from tokpool._records import parquet

                found = parquet.batches(file, choice.may_need)
            else:
                found = _of_text(text.blocks(file), _suffix(path), choice, as_arrow)
            for each in found:
                on_progress(os.lseek(file.fileno(), 0, os.SEEK_CUR) if not file.closed and file.seekable() else 0)
                yield each._replace(name=lambda row, name=each.name: f"{path}, {name(row)}")  # type: ignore[misc]
    except text.UnreadableError as error:
        raise CommandError(f"{path}, line {error.line}: {error}") from None
    except ImportError:
        raise CommandError(f'{path}: to read Parquet or zstd, `pip install "tokpool[corpus]"`') from None
    except UnicodeError as error:
        raise CommandError(f"{path}: {error}; save the file as UTF-8") from None
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise CommandError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def _suffix(path: Path) -> str:
    suffix = path.suffix.lower()
    return _suffix(Path(path.stem)) if suffix in _PACKED else suffix


def _of_text(
    blocks: Iterator[text.Block], suffix: str, choice: Choice, as_arrow: Callable[[bytes], Any]
) -> Iterator[Batch]:
    first = next(blocks, text.Block(b"", 0))
    start, blocks = first.data.decode(errors="replace"), itertools.chain([first], blocks)
    if suffix in _JSON or (suffix not in _TABLES and _looks_like_json(start, suffix, choice)):
        return json_values.batches(blocks, as_arrow)
    if suffix == ".parquet" and start:
        raise OSError("it is no Parquet file, or a compressed one; unpack it first")
    if start.strip() and (suffix in _TABLES or choice.keys):
        return tables.batches(start, text.lines(blocks), choice)
    return text.line_batches(blocks)


def _looks_like_json(start: str, suffix: str, choice: Choice) -> bool:
    """A text may begin with an object too, so in a .txt file it must have a key that is read."""
    starts_with_an_object = re.match(r'[\s\[]*\{\s*"', start) is not None
    first_line = start.lstrip().partition("\n")[0]
    has_key = bool(choice.keys) or any(f'"{key}"' in first_line for key in choice.wanted)
    return starts_with_an_object and (has_key or suffix != ".txt")
