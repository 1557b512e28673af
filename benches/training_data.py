"""`tokpool encode` on texts and on chats, and a column of chats beside `apply_chat_template`, which finds no masks."""

import argparse
import itertools
import json
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import common
import pyarrow as pa
import tokpool


def chats_of(body: str) -> Iterator[list[dict[str, str]]]:
    """Each has eight messages of 300 characters."""
    texts = itertools.cycle(common.chunks(body, 300))
    while True:
        yield [{"role": role, "content": next(texts)} for role in ("user", "assistant") * 4]


def command(model: str, records: Iterator[dict[str, Any]], megabytes: int, format: str) -> float:
    """The MB a second that it reports."""
    with tempfile.TemporaryDirectory() as folder:
        with (source := Path(folder, "a.jsonl")).open("wb") as file:
            while file.tell() < megabytes * 10**6:
                file.write(json.dumps(next(records), ensure_ascii=False).encode() + b"\n")
        words = ["encode", model, str(source), "--output", f"{folder}/out", "--format", format]
        printed = subprocess.check_output([sys.executable, "-m", "tokpool", *words], text=True)
    return float(re.findall(r"([\d.]+) MB a second", printed)[0])


def columns(model: str, body: str) -> list[float]:
    """Microseconds for a chat."""
    plain, source, rounds = common.load_plain(model), chats_of(body), []
    tok = tokpool.wrap(plain)
    for _ in range(9):
        chats = list(itertools.islice(source, 250))
        tok(tok.apply_chat_template(chats, tokenize=False))  # so that both of tokpool's ways know the words
        calls = (
            (tok.encode_arrow, pa.array(chats)),
            (tok.apply_chat_template, chats),
            (plain.apply_chat_template, chats),
        )
        rounds.append([common.seconds(call, given) / len(chats) * 1e6 for call, given in calls])
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=common.MODEL)
    parser.add_argument("--text", help="a UTF-8 file, which is repeated")
    parser.add_argument("--megabytes", type=int, default=300)
    args = parser.parse_args()
    body = common.text(args.text)

    def texts(size: int) -> Iterator[dict[str, Any]]:
        return ({"text": text} for text in itertools.cycle(common.chunks(body, size)))

    jobs = [
        ("Prompts", texts(common.PROMPT_CHARS), args.megabytes, "parquet"),
        ("Prompts", texts(common.PROMPT_CHARS), args.megabytes, "megatron"),
        ("Texts of 100 characters", texts(100), args.megabytes, "parquet"),
        ("Chats", ({"messages": chat} for chat in chats_of(body)), args.megabytes // 4, "parquet"),
    ]
    rows = [[name, format, command(args.model, records, size, format)] for name, records, size, format in jobs]
    common.print_table(["Records", "Format", "MB a second"], rows)
    common.print_table(["encode_arrow µs", "apply_chat_template µs", "transformers µs"], [columns(args.model, body)])


if __name__ == "__main__":
    main()
