"""`tokpool encode`. It exits with 0 when every input has its output, and with 2 if it cannot go on."""

import argparse
import hashlib
import os
import sys
import time
from pathlib import Path
from typing import Any

import filelock
from tqdm import tqdm

import tokpool
from tokpool import _load
from tokpool._cli.encode import journal, summary
from tokpool._cli.encode.job import Input, Job
from tokpool._cli.encode.pieces import Options
from tokpool._cli.model import loader
from tokpool._errors import CommandError
from tokpool._extras.columns import chats
from tokpool._records import files
from tokpool._records.keys import Choice
from tokpool._records.messages import parsed


def encode(args: argparse.Namespace) -> int:
    folder: Path = args.output
    try:
        options, listing = _options(args), files.listing(args.inputs, without=folder)
        inputs = [Input.of(index, path) for index, path in enumerate(listing.files)]
        plain = loader(args.model, args.trust_remote_code)()
        with journal.opened(folder, _made_with(plain, options), [each.stem for each in inputs]) as record:
            print(*_run(_load.take_over(plain), inputs, record, options), *summary.of_others(listing.others), sep="\n")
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


def _options(args: argparse.Namespace) -> Options:
    prompt = tuple(key.strip() for key in args.prompt.split(",")) if args.prompt is not None else ()
    choice = Choice(args.field, prompt, args.reply, tuple(dict.fromkeys(args.keep)))
    if bool(prompt) != (args.reply is not None) or (prompt and args.field is not None):
        raise CommandError("pass either --field, or both --prompt and --reply")
    if choice.keep and args.format != "parquet":
        raise CommandError("--keep needs --format parquet, since Megatron's files hold only ids")
    if taken := [key for key in choice.keep if key in chats.SCHEMA.names]:
        raise CommandError(f"--keep cannot copy {taken[0]}, since the output has a column of that name")
    if args.max_tokens is not None and args.max_tokens < 1:
        raise CommandError("--max-tokens must be at least 1")
    template = args.chat_template and _template(args.chat_template)
    return Options(choice, args.format, args.append_eos, template, args.max_tokens, args.sanitize, args.skip_bad)


def _template(path: Path) -> str:
    try:
        source = path.read_text("utf-8-sig")
    except UnicodeError:
        raise CommandError(f"{path} is not valid UTF-8; save the file as UTF-8") from None
    # Models also keep their template in a JSON file.
    template = config.get("chat_template") if isinstance(config := parsed(source), dict) else source
    if not isinstance(template, str) or "{" not in template:
        raise CommandError(f"{path} holds no Jinja template")
    return template


def _made_with(plain: Any, options: Options) -> dict[str, Any]:
    """All that decides what the outputs hold."""
    template = options.chat_template and hashlib.sha256(options.chat_template.encode()).hexdigest()
    flags = options.choice._asdict() | options._asdict() | {"chat_template": template}
    del flags["choice"]
    return {"tokenizer": journal.identity(plain)} | {f"--{name.replace('_', '-')}": flags[name] for name in flags}


def _run(tokenizer: Any, inputs: list[Input], record: journal.Journal, options: Options) -> list[str]:
    if not tokpool.configure()["threads"] and "RAYON_NUM_THREADS" not in os.environ:
        tokpool.configure(threads=os.cpu_count())
    job, start = Job(tokenizer, inputs, record, options), time.perf_counter()
    size = sum(each.source.size for each in inputs)
    with tqdm(total=size, unit="B", unit_scale=True, leave=False, disable=not sys.stderr.isatty()) as bar:
        outputs, earlier = job.run(lambda read: bar.update(read - bar.n))
    skipped = summary.of_skipped(record.list_skipped([each.stem for each in inputs]))
    if all(contents.documents == contents.empty for contents in outputs):
        record.clear()
        raise CommandError("\n".join([summary.why_nothing(outputs), *skipped]))
    return [*summary.of_outputs(outputs, earlier, job.bytes / (time.perf_counter() - start)), *skipped]
