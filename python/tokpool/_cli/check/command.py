"""`tokpool check`. It exits with 0 if all is the same, 1 on a difference, and 2 if it cannot check."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tokpool import _load
from tokpool._cli.check.own_prompts import OwnPrompts
from tokpool._cli.model import loader
from tokpool._errors import CommandError
from tokpool._records.keys import Choice
from tokpool._records.prompts import Prompt


def check(model: str, paths: Sequence[Path], field: str | None, *, as_json: bool, trust_remote_code: bool) -> int:
    report: dict[str, Any] = {"model": model}
    try:
        found = OwnPrompts.of(paths, Choice(field))
        own = found.prompts
        report |= {"file_records_skipped": found.skipped, "first_skipped": found.first_skipped}
        report |= _report(model, trust_remote_code, own) | {"file_prompts": found.count}
        if own and report["ok"] and not report["file_prompts_compared"]:
            cause = report["first_raised"] or "time ran out"
            raise CommandError(f"none of your {found.count:,} prompts could be compared: {cause}")
    except CommandError as error:
        print(f"tokpool: {error}", file=sys.stderr)
        if as_json:
            print(json.dumps(report | {"ok": False, "error": str(error)}))
        return 2
    except KeyboardInterrupt:
        return 130
    print(json.dumps(report, indent=2) if as_json else _table(report))
    return 0 if report["ok"] else 1


def _report(model: str, trust_remote_code: bool, own: Sequence[Prompt]) -> dict[str, Any]:
    load_any = loader(model, trust_remote_code)
    from tokpool._cli.check.report import make_report

    def load() -> Any:
        plain = load_any()
        if reason := _load.why_unsupported(plain):
            raise CommandError(f"{reason}, so tokpool would leave it unchanged")
        return plain

    return make_report(load, own)


def _table(report: dict[str, Any]) -> str:
    sides = report["transformers"], report["tokpool"]
    rows = [
        ("", "transformers", "tokpool"),
        ("Wrong results under threads", *(f"{s['wrong_results']:,} of {s['concurrent_calls']:,}" for s in sides)),
        ("Exceptions under threads", *(f"{s['exceptions']:,}" for s in sides)),
        (f"A {report['timed_on']} {report['timed_kind']}", *(f"{s['microseconds_a_prompt']:,.1f} us" for s in sides)),
        ("Loading", *(f"{s['load_seconds']:.1f} s" for s in sides)),
        ("Memory", *(f"{s['memory_mb']:,} MB" for s in sides)),
    ]
    lines = [
        f"Model        {report['model']}",
        f"Versions     {', '.join(f'{name} {version}' for name, version in report['versions'].items())}",
        f"Path         {report['path']}: {report['reason']}",
        *(f"Not native   {sentence}" for sentence in report["not_native"]),
        f"Differences  {report['differences']:,} in {report['calls_compared']:,} calls",
    ]
    if report["file_prompts"]:
        done, raised, all = (report[f"file_prompts{which}"] for which in ("_compared", "_raised", ""))
        lines.append(f"Your prompts {done:,} of {all:,} compared" + " before time ran out" * (done + raised < all))
        if raised:
            lines.append(f"Not compared {raised:,}, on which both raise. The first: {_ascii(report['first_raised'])}")
    if skipped := report["file_records_skipped"]:
        lines.append(f"Skipped      {skipped:,} with no text or chat. The first: {_ascii(report['first_skipped'])}")
    lines += ["", *(f"{label:28}{plain:>16}{pooled:>16}" for label, plain, pooled in rows), ""]
    if least := report["shortest_difference"]:
        lines.append(f"DIFFERENT: {least['call']} on {least['input']!a}")
        lines += [f"  options      {least['options']!a}"] if least["options"] else []
        lines += [f"  {side:13}{_ascii(least[side])}" for side in ("transformers", "tokpool")]
    elif report["ok"]:
        lines.append(f"OK: the same results as transformers, at {report['speedup']:g}x its speed.")
    else:
        lines.append("DIFFERENT: tokpool gave wrong results or exceptions under threads.")
    return "\n".join(lines)


def _ascii(text: str) -> str:
    """For any terminal, and with characters that look alike told apart."""
    return text.encode("ascii", "backslashreplace").decode()[:300]
