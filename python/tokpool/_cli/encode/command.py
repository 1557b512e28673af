"""`tokpool encode`. It exits with 0 when every input has its output, and with 2 if it cannot go on."""

import contextlib
import dataclasses
import os
import re
import stat
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import numpy as np
import pyarrow as pa
from tqdm import tqdm

import tokpool
from tokpool import _load
from tokpool._cli.encode import journal
from tokpool._cli.encode.outputs import WRITERS
from tokpool._cli.model import loader
from tokpool._errors import CommandError
from tokpool._extras import columns
from tokpool._records import corpus

_SUFFIXES = re.compile(r"(\.(json|jsonl|ndjson|parquet|gz|zst|zstd))+$", re.IGNORECASE)


class Options(NamedTuple):
    field: str | None
    format: str
    append_eos: bool


@dataclasses.dataclass
class Totals:
    documents: int = 0
    tokens: int = 0
    # Of the texts, or for chats, of the files.
    bytes: int = 0


def encode(model: str, inputs: Sequence[Path], folder: Path, options: Options, *, trust_remote_code: bool) -> int:
    try:
        sources = list(map(_source, inputs))
        plain = loader(model, trust_remote_code)()
        folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(folder / ".tokpool-encode.lock", timeout=0):
            print(_Job(plain, inputs, folder, options).run(sources))
    except filelock.Timeout:
        print(f"tokpool: another `tokpool encode` is writing to {folder}", file=sys.stderr)
    except CommandError as error:
        print(f"tokpool: {error}", file=sys.stderr)
    except OSError as error:
        print(f"tokpool: {error.filename or folder}: {error.strerror or error}", file=sys.stderr)
    except KeyboardInterrupt:
        return 130
    else:
        return 0
    return 2


def _source(path: Path) -> journal.Source:
    found = path.stat()
    if not stat.S_ISREG(found.st_mode):
        raise CommandError(f"{path} is not a file; name each file of a folder, as in {path / '*.jsonl'}")
    return journal.Source(str(path.resolve()), found.st_size, found.st_mtime_ns)


class _Job:
    def __init__(self, plain: Any, inputs: Sequence[Path], folder: Path, options: Options) -> None:
        if options.append_eos and plain.eos_token_id is None:
            raise CommandError("--append-eos needs an end-of-sequence token, and this tokenizer has none")
        self._inputs, self._folder, self._options = inputs, folder, options
        self._stems = [f"{index:06}-{_SUFFIXES.sub('', path.name)[:100]}" for index, path in enumerate(inputs)]
        made_with = {"tokenizer": journal.identity(plain), "--field": options.field, "--format": options.format}
        self._journal = journal.Journal(folder, made_with | {"--append-eos": options.append_eos}, self._stems)
        self._tokenizer = _load.take_over(plain)
        self._largest_id = max(self._tokenizer.get_vocab().values())
        if not tokpool.configure()["threads"] and "RAYON_NUM_THREADS" not in os.environ:
            tokpool.configure(threads=os.cpu_count())

    def run(self, sources: list[journal.Source]) -> str:
        """Returns the summary."""
        earlier, now, skipped, start = Totals(), Totals(), 0, time.perf_counter()
        sizes = [source.size for source in sources]
        with tqdm(total=sum(sizes), unit="B", unit_scale=True, leave=False, disable=not sys.stderr.isatty()) as bar:
            for path, stem, source in zip(self._inputs, self._stems, sources, strict=True):
                before = bar.n

                def show(progress: float, before: int = before, size: int = source.size) -> None:
                    bar.update(before + round(progress * size) - bar.n)

                if entry := self._journal.done(stem, source):
                    earlier.documents += entry["documents"]
                    earlier.tokens += entry["tokens"]
                    skipped += 1
                else:
                    self._encode_file(path, stem, source, now, show)
                show(1)
        speed = now.bytes / 1e6 / (time.perf_counter() - start)
        counts = f"{earlier.documents + now.documents:,} documents, {earlier.tokens + now.tokens:,} tokens"
        return f"{counts}, {speed:,.1f} MB a second" + f"; {skipped:,} of the inputs were done already" * bool(skipped)

    def _encode_file(
        self, path: Path, stem: str, source: journal.Source, totals: Totals, show: Callable[[float], None]
    ) -> None:
        kind, before = WRITERS[self._options.format], dataclasses.replace(totals)
        finals = [self._folder / f"{stem}{suffix}" for suffix in kind.SUFFIXES]
        partials = [final.with_name(f".{final.name}.partial") for final in finals]
        for final in reversed(finals):
            final.unlink(missing_ok=True)
        try:
            with contextlib.closing(kind(partials, self._largest_id)) as writer, ThreadPoolExecutor(2) as pool:
                written: Future[None] = pool.submit(lambda: None)
                for piece in _one_ahead(corpus.pieces(path, self._options.field), pool):
                    table = self._encode(piece)
                    written.result()
                    written = pool.submit(writer.write, table)
                    totals.documents += len(table)
                    totals.tokens += sum(len(rows.flatten()) for rows in table["input_ids"].chunks)
                    totals.bytes += getattr(piece.rows, "nbytes", 0)
                    show(piece.progress)
                written.result()
                # Readers take a folder's columns from its first file.
                if totals.documents == before.documents and (sample := self._first_piece()):
                    writer.write(self._encode(sample._replace(rows=sample.rows[:0])))
            totals.bytes += source.size * (totals.bytes == before.bytes)
            for partial in partials:
                with partial.open("ab") as file:
                    os.fsync(file.fileno())
            sizes = {final.name: partial.stat().st_size for final, partial in zip(finals, partials, strict=True)}
            self._journal.record(
                stem, source, sizes, totals.documents - before.documents, totals.tokens - before.tokens
            )
            for final, partial in zip(finals, partials, strict=True):
                partial.replace(final)
        finally:
            for partial in partials:
                partial.unlink(missing_ok=True)

    def _first_piece(self) -> corpus.Piece | None:
        return next((piece for path in self._inputs for piece in corpus.pieces(path, self._options.field)), None)

    def _encode(self, piece: corpus.Piece) -> Any:
        eos = self._tokenizer.eos_token_id if self._options.append_eos else None
        try:
            if isinstance(piece.rows, list):
                return columns.chat_table(self._tokenizer, piece.rows, piece.name, eos)
            table = columns.encode(self._tokenizer, piece.rows, {}, piece.name)
        except Exception as error:  # a template may raise anything
            raise CommandError(str(error)) from None
        return table if eos is None else pa.table({"input_ids": _appended(table["input_ids"], eos)})


def _one_ahead(pieces: Iterator[corpus.Piece], pool: ThreadPoolExecutor) -> Iterator[corpus.Piece]:
    coming = pool.submit(next, pieces, None)
    while (piece := coming.result()) is not None:
        coming = pool.submit(next, pieces, None)
        yield piece


def _appended(column: Any, value: int) -> Any:
    def of(rows: Any) -> Any:
        offsets = rows.offsets.to_numpy()
        values = np.insert(rows.flatten().to_numpy(), offsets[1:] - offsets[0], value)
        return pa.ListArray.from_arrays(offsets - offsets[0] + np.arange(len(offsets), dtype=np.int32), values)

    return pa.chunked_array(list(map(of, column.chunks)), column.type)
