"""Reads, encodes and writes each input that is not done, all three at once."""

import contextlib
import functools
import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tokpool._cli.encode.journal import Contents, Journal, Source
from tokpool._cli.encode.outputs import WRITERS
from tokpool._cli.encode.pieces import Encoder, Options, kept_column
from tokpool._errors import CommandError
from tokpool._records import files, json_column
from tokpool._records.batch import Batch
from tokpool._records.documents import Documents, Reader
from tokpool._records.keys import Choice, holder_of

_SUFFIXES = re.compile(f"({'|'.join(map(re.escape, files.SUFFIXES))})+$", re.IGNORECASE)


class Input(NamedTuple):
    path: Path
    source: Source
    # Its output's name, without a suffix.
    stem: str

    @classmethod
    def of(cls, index: int, path: Path) -> "Input":
        return cls(path, Source.of(path), f"{index:06}-{_SUFFIXES.sub('', path.name)[:100]}")


class _Piece(NamedTuple):
    batch: Batch
    documents: Documents
    # Each with its row.
    causes: list[tuple[int, object]]


class Job:
    def __init__(self, tokenizer: Any, inputs: Sequence[Input], journal: Journal, options: Options) -> None:
        self._inputs, self._journal, self._options = inputs, journal, options
        self._encoder, self._reader = Encoder(tokenizer, options), Reader(options.choice, Choice.as_flags)
        self._largest_id = max(tokenizer.get_vocab().values())
        # Of the outputs, once one has a row.
        self._schema: Any = None
        # The keys that the user has named and no record has had.
        self._unseen = dict.fromkeys((*options.choice.keys, *options.choice.keep))
        # Of the texts that this run has encoded, or for chats, of their files.
        self.bytes = 0

    def run(self, show: Callable[[int], None]) -> tuple[list[Contents], int]:
        """What each output holds, and how many were done already. `show` is told how many bytes have been read."""
        done = [self._journal.done(each.stem, each.source) for each in self._inputs]
        for each, contents in zip(self._inputs, done, strict=True):
            if contents and contents.documents:
                self._go_on_from(each, contents)
        found, before = [], 0
        for each, contents in zip(self._inputs, done, strict=True):
            found.append(contents or self._encode_file(each, lambda read, before=before: show(before + read)))  # type: ignore[misc]
            show(before := before + each.source.size)
        return found, sum(map(bool, done))

    def _go_on_from(self, done: Input, contents: Contents) -> None:
        self._unseen.clear()
        if contents.has_chats is not None:
            self._reader.has_chats = contents.has_chats
        if self._options.format == "parquet" and self._schema is None:
            self._schema = pq.read_schema(self._journal.folder / f"{done.stem}.parquet")
            self._reader.has_chats = "assistant_masks" in self._schema.names

    def _encode_file(self, given: Input, show: Callable[[int], None]) -> Contents:
        kind, contents, before = WRITERS[self._options.format], Contents(), self.bytes
        finals = [self._journal.folder / f"{given.stem}{suffix}" for suffix in kind.SUFFIXES]
        partials = [self._journal.partial(final.name) for final in finals]
        for final in reversed(finals):
            final.unlink(missing_ok=True)
        try:
            with (
                contextlib.closing(kind(partials, self._largest_id)) as writer,
                self._journal.skipped(given.stem).open("w", encoding="utf-8") as skipped,
                ThreadPoolExecutor(2) as pool,
            ):
                written: Future[None] = pool.submit(lambda: None)
                self._reader.keys.clear()
                for piece in _one_ahead(self._pieces(given.path, show), pool):
                    table = self._table(piece, contents)
                    self._pass_over(piece, skipped)
                    if table is not None:
                        written.result()
                        written = pool.submit(writer.write, table)
                written.result()
                contents.keys, contents.has_chats = list(self._reader.keys), self._reader.has_chats
                self._check_for_unseen_keys(given, contents)
                # Readers take a folder's columns from its first file.
                if not contents.documents and (schema := self._schema_ahead(given)):
                    writer.write(schema.empty_table())
            self.bytes += given.source.size * (self.bytes == before)
            for partial in partials:
                with partial.open("ab") as file:
                    os.fsync(file.fileno())
            sizes = {final.name: partial.stat().st_size for final, partial in zip(finals, partials, strict=True)}
            self._journal.record(given.stem, given.source, sizes, contents)
            for final, partial in zip(finals, partials, strict=True):
                partial.replace(final)
        finally:
            for partial in partials:
                partial.unlink(missing_ok=True)
        return contents

    def _pieces(self, path: Path, show: Callable[[int], object] = int) -> Iterator[_Piece]:
        choice = self._options.choice
        for batch in files.batches(path, choice, show, functools.partial(json_column.read, choice)):
            causes: list[tuple[int, object]] = []
            try:
                documents = self._reader.documents(batch, functools.partial(_note, causes))
            except ValueError as error:
                raise CommandError(str(error)) from None
            yield _Piece(batch, documents, causes)
            self._unseen = {key: None for key in self._unseen if not _has_key(batch, key)}

    def _table(self, piece: _Piece, contents: Contents) -> Any:
        """None if it would have no row. Its counts are added to `contents`."""
        batch, (values, rows), causes = piece
        texts = None if isinstance(values, list) else values.cast(pa.large_string())
        if texts is not None:
            self.bytes += texts.nbytes
            is_there = pc.binary_length(texts).to_numpy() > 0
            if self._options.format == "megatron" and not is_there.all():
                values, rows = texts.filter(is_there), rows[is_there]
        if not len(rows):
            return None
        table, kept = self._encoder.encode(Documents(values, rows), functools.partial(_note, causes))
        if not len(table):
            return None
        for key in self._options.choice.keep:
            kind = self._schema.field(key).type if self._schema else None
            table = table.append_column(key, kept_column(batch, key, kept, kind))
        self._schema = self._schema or table.schema
        contents.documents += len(table)
        contents.tokens += pc.sum(pc.list_value_length(table["input_ids"])).as_py()
        if texts is None:
            contents.trained = (contents.trained or 0) + pc.sum(
                pc.list_flatten(table["assistant_masks"]), min_count=0
            ).as_py()
        else:
            contents.empty += int(np.isin(piece.documents.rows[~is_there], kept).sum())
        return table

    def _pass_over(self, piece: _Piece, skipped: TextIO) -> None:
        for row, cause in sorted(piece.causes, key=lambda each: each[0]):
            place = piece.batch.name(row)
            if not self._options.skip_bad:
                raise CommandError(f"{place}: {cause}")
            skipped.write(json.dumps({"place": place, "cause": str(cause)}) + "\n")

    def _check_for_unseen_keys(self, given: Input, contents: Contents) -> None:
        """A record may lack a key, so only a whole file shows that one is misspelt."""
        if contents.documents and self._unseen:
            raise CommandError(f'{given.path}: no record has the key "{next(iter(self._unseen))}"')

    def _schema_ahead(self, given: Input) -> Any:
        pieces = (piece for each in self._inputs if each.stem > given.stem for piece in self._pieces(each.path))
        before = self.bytes
        while self._schema is None and (piece := next(pieces, None)):
            self._table(piece, Contents())
        self.bytes = before
        return self._schema


def _note(causes: list[tuple[int, object]], row: int, cause: object) -> None:
    causes.append((row, cause))


def _has_key(batch: Batch, key: str) -> bool:
    if key in batch.columns or not isinstance(batch.records, list):
        return key in batch.columns
    return any(holder_of(key, record) for record in batch.records)


def _one_ahead(pieces: Iterator[_Piece], pool: ThreadPoolExecutor) -> Iterator[_Piece]:
    coming = pool.submit(next, pieces, None)
    while (piece := coming.result()) is not None:
        coming = pool.submit(next, pieces, None)
        yield piece
