"""The lines with which `tokpool encode` ends."""

import collections
import json
import re
from collections.abc import Sequence
from pathlib import Path

from tokpool._cli.encode.journal import Contents

_MOST_SHOWN = 10


def of_outputs(outputs: Sequence[Contents], done_already: int, bytes_a_second: float) -> list[str]:
    documents, tokens, empty = (
        sum(getattr(each, name) for each in outputs) for name in ("documents", "tokens", "empty")
    )
    trained = [each.trained for each in outputs if each.documents]
    counts = f"{documents:,} documents" + f" ({empty:,} empty)" * bool(empty) + f", {tokens:,} tokens"
    if None not in trained:
        counts += f" ({sum(filter(None, trained)):,} trained)"
    counts += f", {bytes_a_second / 1e6:,.1f} MB a second"
    if done_already:
        counts += f"; {done_already:,} of the inputs were done already"
    kinds = {each.has_chats for each in outputs} - {None}
    if not kinds:
        return [counts]
    return [counts, f"Encoded as {'chats' if True in kinds else 'texts'}: {_keys(outputs) or 'each line or value'}"]


def why_nothing(outputs: Sequence[Contents]) -> str:
    cause = f", since every {keys} is empty or bad; --field picks another key" if (keys := _keys(outputs)) else ""
    cause = cause or ": they have no records, or only empty or bad ones"
    return f"the inputs give no text at all{cause}"


def _keys(outputs: Sequence[Contents]) -> str:
    return ", ".join(f'"{key}"' for key in dict.fromkeys(key for each in outputs for key in each.keys))


def of_skipped(file: Path | None) -> list[str]:
    if file is None:
        return []
    counts, firsts = collections.Counter[str](), dict[str, str]()
    with file.open(encoding="utf-8") as lines:
        for record in map(json.loads, lines):
            # Causes that differ only in their numbers or their details are one.
            kind = re.sub(r"\d+|[;(].*", "", record["cause"], flags=re.DOTALL)[:200]
            counts[kind] += 1
            firsts.setdefault(kind, "{place}: {cause}".format_map(record))
    shown = [f"  {count:,} such as {firsts[kind]}" for kind, count in list(counts.items())[:_MOST_SHOWN]]
    if len(counts) > _MOST_SHOWN:
        shown.append(f"  {sum(list(counts.values())[_MOST_SHOWN:]):,} for other causes")
    return [f"Skipped {counts.total():,} bad records, which {file} lists:", *shown]


def of_others(paths: Sequence[Path]) -> list[str]:
    if not paths:
        return []
    names = ", ".join(map(str, paths[:3])) + f" and {len(paths) - 3:,} more" * (len(paths) > 3)
    return [f"Not read, for their suffixes: {names}"]
