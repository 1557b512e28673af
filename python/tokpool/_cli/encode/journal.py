"""What an output folder holds: the tokenizer and the options that made it, and each input that is done.

It is JSON Lines, which only grows: a header, and then a line for each output. `docs/corpora.md` has the format.
"""

import hashlib
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tokpool._errors import CommandError

# Every release reads all earlier formats. tests/data holds a folder of each.
FORMAT = 1
NAME = ".tokpool-encode.jsonl"


class Source(NamedTuple):
    """An input. The last two change when it does."""

    path: str
    size: int
    changed_ns: int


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


class Journal:
    def __init__(self, folder: Path, made_with: dict[str, Any], stems: Sequence[str]) -> None:
        """`stems` are the names, without suffixes, of the outputs that this run is to leave."""
        self._folder, self._path, header = folder, folder / NAME, {"format": FORMAT, **made_with}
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
        elif differing := [name for name in header if earlier.get(name) != header[name]]:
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

    def done(self, stem: str, source: Source) -> dict[str, Any] | None:
        """The output's entry, if it is whole and its input is as it was."""
        entry = self._entries.get(stem)
        if entry is None:
            return None
        earlier = Source(*entry["input"])
        if (earlier.size, earlier.changed_ns) != (source.size, source.changed_ns):
            if earlier.path == source.path:
                return None
            raise CommandError(
                f"{self._folder} holds {stem}, which is of {earlier.path} and not of {source.path}; give the "
                "earlier inputs first, or pass another --output"
            )
        if not all(map(self._exists, entry["files"])):
            return None
        is_whole = all((self._folder / name).stat().st_size == size for name, size in entry["files"].items())
        return entry if is_whole else None

    def record(self, stem: str, source: Source, sizes: dict[str, int], documents: int, tokens: int) -> None:
        """Before the files get their names, so that no file with its name is missing here."""
        self._append({"output": stem, "input": source, "files": sizes, "documents": documents, "tokens": tokens})

    def _exists(self, name: str) -> bool:
        return (self._folder / name).exists()

    def _append(self, line: dict[str, Any]) -> None:
        with self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(line) + "\n")
