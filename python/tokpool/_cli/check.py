"""`tokpool check`. It exits with 0 if all is the same, 1 on a difference, and 2 if it cannot check."""

import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tokpool import _load
from tokpool._cli import files
from tokpool._cli.prompts import Prompt


class CannotCheckError(Exception):
    pass


def check(model: str, paths: Sequence[Path], field: str | None, *, as_json: bool, trust_remote_code: bool) -> int:
    report: dict[str, Any] = {"model": model}
    try:
        own = [prompt for path in paths for prompt in files.read(path, field)]
        report |= _report(model, trust_remote_code, own)
        if own and report["ok"] and not report["file_prompts_compared"]:
            cause = report["first_raised"] or "time ran out"
            raise CannotCheckError(f"none of your {len(own):,} prompts could be compared: {cause}")
    except (files.FileError, CannotCheckError) as error:
        print(f"tokpool: {error}", file=sys.stderr)
        if as_json:
            print(json.dumps(report | {"ok": False, "error": str(error)}))
        return 2
    except KeyboardInterrupt:
        return 130
    print(json.dumps(report, indent=2) if as_json else _table(report))
    return 0 if report["ok"] else 1


def _report(model: str, trust_remote_code: bool, own: Sequence[Prompt]) -> dict[str, Any]:
    path = Path(os.path.expanduser(model))
    if os.path.isfile(path):
        raise CannotCheckError(f"{model} is a file; pass the folder that holds it")
    if not os.path.isdir(path) and (model.startswith((".", "~")) or path.is_absolute() or len(path.parts) > 2):
        raise CannotCheckError(f"there is no folder {model}")
    for name in ("TRANSFORMERS_VERBOSITY", "HF_HUB_VERBOSITY"):
        os.environ.setdefault(name, "error")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    from transformers import AutoTokenizer, PreTrainedTokenizerFast  # noqa: F401  (not to be counted as loading)

    from tokpool._cli.report import make_report

    def load() -> Any:
        try:
            plain = _load.load_plain(str(path) if os.path.isdir(path) else model, trust_remote_code=trust_remote_code)
        except Exception as error:
            raise CannotCheckError(f"cannot load {model}: {_cause(error, path)}") from None
        if lack := _load.lack(plain):
            raise CannotCheckError(f"{lack}, so tokpool would leave it unchanged")
        return plain

    return make_report(load, own)


def _cause(error: BaseException, path: Path) -> str:
    chain, link = "", error
    while link is not None:
        chain += f" {type(link).__name__}"
        link = link.__cause__ or link.__context__  # type: ignore[assignment]
    message = " ".join(str(error).split())
    if "trust_remote_code" in message:
        return "its tokenizer is the model's own code; pass --trust-remote-code if you trust it"
    if os.path.isdir(path):
        has_files = any(any(path.glob(pattern)) for pattern in ("tokenizer*", "vocab*", "*.model", "tekken*"))
        return message if has_files else "the folder has no tokenizer files"
    if "GatedRepo" in chain:
        return "the model is gated; accept its terms on the Hugging Face Hub and set HF_TOKEN"
    if any(name in chain for name in ("RepositoryNotFound", "HFValidation", "HTTPError", "HTTPStatusError")):
        return "it is no folder, and the Hugging Face Hub lacks it or refuses it (a private model needs HF_TOKEN)"
    if any(name in chain for name in ("LocalEntryNotFound", "Connect", "Offline", "Timeout")):
        return "there is no such folder or cached model, and the Hugging Face Hub cannot be reached"
    return message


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
