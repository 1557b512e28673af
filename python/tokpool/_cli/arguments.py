"""The command line's arguments."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from tokpool import __version__
from tokpool._cli.check.command import check
from tokpool._cli.run.command import run


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="tokpool", description="A tokenizer that any number of threads can share.")
    parser.add_argument("--version", action="version", version=f"tokpool {__version__}")
    commands = parser.add_subparsers(required=True, dest="name")

    summary = "compare tokpool with transformers on one model: results, thread safety, speed and memory"
    checking = commands.add_parser("check", help=summary, description=summary)
    checking.add_argument("model", help="a name on the Hugging Face Hub, or a folder")
    checking.add_argument(
        "--file",
        type=Path,
        action="append",
        default=[],
        help="your own prompts or requests: any file or folder that `encode` reads",
    )
    checking.add_argument("--field", metavar="NAME", help="the key or column that holds the prompt")
    checking.add_argument("--json", action="store_true", help="print the report as JSON")
    checking.add_argument("--trust-remote-code", action="store_true", help="run the model's own tokenizer code")

    summary = "tokenize files of texts or chats into Parquet, or into Megatron's .bin and .idx files"
    encoding = commands.add_parser("encode", help=summary, description=summary)
    encoding.add_argument("model", help="a name on the Hugging Face Hub, or a folder")
    formats = "JSON Lines, JSON, CSV, TSV, text or Parquet, plain or compressed, or a folder of those"
    encoding.add_argument("inputs", nargs="+", type=Path, metavar="input", help=formats)
    encoding.add_argument("--output", type=Path, required=True, metavar="DIR", help="gets one output for each input")
    encoding.add_argument("--field", metavar="NAME", help="the key or column that holds the text or the chat")
    encoding.add_argument("--prompt", metavar="KEY[,KEY]", help="with --reply: make a chat that starts with these")
    encoding.add_argument("--reply", metavar="KEY", help="the answer to --prompt, which alone is trained")
    encoding.add_argument("--keep", action="append", default=[], metavar="COLUMN", help="copy this one to the output")
    encoding.add_argument("--chat-template", type=Path, metavar="FILE", help="use it in the place of the model's")
    encoding.add_argument("--max-tokens", type=int, metavar="N", help="a longer record is a bad one")
    encoding.add_argument("--skip-bad", action="store_true", help="go on past bad records, and list them")
    encoding.add_argument("--sanitize", action="store_true", help="control tokens in the text stay text")
    encoding.add_argument("--format", choices=("parquet", "megatron"), default="parquet")
    encoding.add_argument("--append-eos", action="store_true", help="end each document with the end-of-sequence token")
    encoding.add_argument("--trust-remote-code", action="store_true", help="run the model's own tokenizer code")

    summary = "run a program with tokpool in the place of each fast tokenizer that it or its children load"
    running = commands.add_parser("run", help=summary, description=summary, usage="%(prog)s COMMAND [ARGUMENT ...]")
    running.add_argument("command", nargs=argparse.REMAINDER, metavar="COMMAND", help="the program and its arguments")

    args = parser.parse_args(argv)
    if args.name == "check":
        if args.field is not None and not args.file:
            checking.error("--field needs --file")
        return check(args.model, args.file, args.field, as_json=args.json, trust_remote_code=args.trust_remote_code)
    if args.name == "encode":
        try:
            from tokpool._cli.encode.command import encode
        except ImportError as error:
            parser.exit(2, f'tokpool: encode needs `pip install "tokpool[corpus]"` ({error})\n')
        return encode(args)
    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not command or not command[0]:
        running.error("there is no command to run")
    return run(command)
