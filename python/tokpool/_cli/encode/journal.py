"""What an output folder holds: the tokenizer and the options that made it, and each input that is done.

It is JSON Lines, which only grows: a header, and then a line for each output. `docs/corpora.md` has the format.
"""

import contextlib
import dataclasses
import hashlib
import json
import os
import shutil
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import filelock

from tokpool._errors import CommandError

# Every release reads all earlier formats. tests/data holds a folder of each.
FORMAT = 2
# Megatron's tools take each file of a folder for data, and pass over folders.
_OWN = ".tokpool"


class Source(NamedTuple):
    """An input. The last two change when it does."""

    path: str
    size: int
    changed_ns: int

    @classmethod
    def of(cls, path: Path) -> "Source":
        found = path.stat()
        if not stat.S_ISREG(found.st_mode):
            raise CommandError(f"{path} is neither a file nor a folder")
        return cls(str(path.resolve()), found.st_size, found.st_mtime_ns)


@dataclasses.dataclass
class Contents:
    """Of one output. A line of format 1 has only the first two."""

    documents: int = 0
    tokens: int = 0
    # Documents whose text is empty.
    empty: int = 0
    # Tokens, if it has chats.
    trained: int | None = None
    has_chats: bool | None = None
    keys: list[str] = dataclasses.field(default_factory=list)


def identity(tokenizer: Any) -> str:
    """Of all that decides a plain tokenizer's ids, wherever it was loaded from."""
    backend = getattr(tokenizer, "backend_tokenizer", None)
    try:
        pipeline = json.loads(backend.to_str()) if backend else None
    except Exception:  # it has a part that is written in Python
        pipeline = None
    described = [type(tokenizer).__name__, pipeline or tokenizer.get_vocab(), tokenizer.special_tokens_map]
    described += [tokenizer.chat_template, tokenizer.split_special_tokens, tokenizer("a")["input_ids"]]
    return hashlib.sha256(json.dumps(described, sort_keys=True).encode()).hexdigest()


@contextlib.contextmanager
def opened(folder: Path, made_with: dict[str, Any], stems: Sequence[str]) -> Iterator["Journal"]:
    (folder / _OWN).mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder / _OWN / "lock", timeout=0):
        _move_format_1(folder)
        yield Journal(folder, made_with, stems)


def _move_format_1(folder: Path) -> None:
    """It kept its record, its lock and its partial files beside the outputs. Its lines are valid in format 2."""
    record, lock = folder / ".tokpool-encode.jsonl", folder / ".tokpool-encode.lock"
    if not record.exists():
        return
    with filelock.FileLock(lock, timeout=0):
        header, end, rest = record.read_bytes().partition(b"\n")
        moved = folder / _OWN / "record.partial"
        moved.write_bytes(header.replace(b'{"format": 1,', b'{"format": 2,', 1) + end + rest)
        moved.replace(moved.with_suffix(".jsonl"))
        for path in (*folder.glob(".[0-9]*.partial"), lock, record):
            path.unlink(missing_ok=True)


class Journal:
    def __init__(self, folder: Path, made_with: dict[str, Any], stems: Sequence[str]) -> None:
        """`stems` are the names, without suffixes, of the outputs that this run is to leave."""
        self.folder, self._path = folder, folder / _OWN / "record.jsonl"
        # An option that was not given is left out.
        header = json.loads(
            json.dumps({"format": FORMAT} | {name: value for name, value in made_with.items() if value})
        )
        data = self._path.read_bytes() if self._path.exists() else b""
        # A kill or a full disk may have cut the last line short.
        whole = data[: data.rfind(b"\n") + 1]
        try:
            earlier, *lines = list(map(json.loads, whole.splitlines())) or [header]
            entries, version = {line["output"]: line for line in lines}, earlier["format"]
        except (ValueError, TypeError, KeyError):
            raise CommandError(f"{self._path} is damaged; delete the folder, or pass another --output") from None
        if version != FORMAT:
            raise CommandError(f"{self._path} has format {version!r}, and this release reads {FORMAT}; upgrade tokpool")
        self._entries = {stem: entry for stem, entry in entries.items() if any(map(self._exists, entry["files"]))}
        if not self._entries:
            whole = b""
        elif differing := [name for name in made_with if (earlier.get(name) or None) != header.get(name)]:
            what = "another tokenizer" if "tokenizer" in differing else f"another {differing[0]}"
            raise CommandError(f"{folder} was made with {what}; pass another --output, or delete it")
        elif others := sorted(self._entries.keys() - set(stems)):
            raise CommandError(
                f"{folder} holds {others[0]}, which is of other inputs or of another order; give the earlier inputs "
                "first and in their order, or pass another --output"
            )
        self._path.touch()
        os.truncate(self._path, len(whole))
        if not whole:
            self._append(header)

    def done(self, stem: str, source: Source) -> Contents | None:
        """What the output holds, if it is whole and its input is as it was."""
        entry = self._entries.get(stem)
        if entry is None:
            return None
        earlier = Source(*entry["input"])
        if earlier.path != source.path:
            raise CommandError(
                f"{self.folder} holds {stem}, which is of {earlier.path} and not of {source.path}; give the "
                "earlier inputs first, or pass another --output"
            )
        if earlier != source or not all(map(self._exists, entry["files"])):
            return None
        is_whole = all((self.folder / name).stat().st_size == size for name, size in entry["files"].items())
        names = [field.name for field in dataclasses.fields(Contents)]
        return Contents(**{name: entry[name] for name in names if name in entry}) if is_whole else None

    def record(self, stem: str, source: Source, sizes: dict[str, int], contents: Contents) -> None:
        """Before the files get their names, so that no file with its name is missing here."""
        self._append({"output": stem, "input": source, "files": sizes} | dataclasses.asdict(contents))
        self._entries[stem] = {"files": sizes}

    def clear(self) -> None:
        """Deletes every output."""
        for entry in self._entries.values():
            for name in entry["files"]:
                (self.folder / name).unlink(missing_ok=True)

    def partial(self, name: str) -> Path:
        return self._path.with_name(f"{name}.partial")

    def skipped(self, stem: str) -> Path:
        """The list of one input's bad records."""
        return self._path.with_name(f"{stem}.skipped")

    def list_skipped(self, stems: Sequence[str]) -> Path | None:
        """Joins the inputs' lists, unless all are empty."""
        joined = self._path.with_name("skipped.jsonl")
        joined.unlink(missing_ok=True)
        for part in filter(Path.exists, map(self.skipped, stems)):
            if not part.stat().st_size:
                part.unlink()
                continue
            with part.open("rb") as lines, joined.open("ab") as file:
                shutil.copyfileobj(lines, file)
        return joined if joined.exists() else None

    def _exists(self, name: str) -> bool:
        return (self.folder / name).exists()

    def _append(self, line: dict[str, Any]) -> None:
        with self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(line) + "\n")
