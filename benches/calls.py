"""Each kind of call beside transformers, and chat templates on two threads beside one."""

import argparse
import statistics
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import common
import tokpool

WINDOWS = {"truncation": "only_second", "max_length": 128, "stride": 32, "return_overflowing_tokens": True}
TOOL = {"name": "find", "description": "Looks up a key.", "parameters": {"key": {"type": "string"}}}


class Sample:
    """One prompt in the forms that calls take."""

    def __init__(self, plain: Any, text: str) -> None:
        self.text, self.words, self.rows = text, text.split(), common.chunks(text, 140)
        self.ids = plain.encode(text, add_special_tokens=False)
        self.features = [{"input_ids": self.ids[: 9 * row]} for row in range(1, 17)]
        self.tokens = plain.convert_ids_to_tokens(self.ids)
        turns = enumerate(common.chunks(text, len(text) // 20)[:20])
        self.chat = [{"role": ("user", "assistant")[index % 2], "content": turn} for index, turn in turns]


CALLS: dict[str, Callable[[Any, Sample], object]] = {
    "encode": lambda t, s: t.encode(s.text),
    "tokenize": lambda t, s: t.tokenize(s.text),
    "offsets": lambda t, s: t(s.text, return_offsets_mapping=True),
    "word ids of split words": lambda t, s: t(s.words, is_split_into_words=True).word_ids(),
    "overflow windows": lambda t, s: t("Who?", s.text, return_offsets_mapping=True, **WINDOWS),
    "15 pairs, padded": lambda t, s: t(["Who?"] * len(s.rows), s.rows, padding=True, return_tensors="np"),
    "text_target": lambda t, s: t(s.rows[0], text_target=s.text),
    "pad 16 rows, as NumPy": lambda t, s: t.pad(s.features, return_tensors="np"),
    "decode": lambda t, s: t.decode(s.ids),
    "batch_decode of single ids": lambda t, s: t.batch_decode([[id] for id in s.ids]),
    "convert_ids_to_tokens": lambda t, s: t.convert_ids_to_tokens(s.ids),
    "convert_tokens_to_ids": lambda t, s: t.convert_tokens_to_ids(s.tokens),
    "convert_tokens_to_string": lambda t, s: t.convert_tokens_to_string(s.tokens),
    "all_special_ids": lambda t, s: t.all_special_ids,
    "len": lambda t, s: len(t),
    "chat, 1 turn, text": lambda t, s: t.apply_chat_template(s.chat[:1], tokenize=False),
    "chat, 20 turns, text": lambda t, s: t.apply_chat_template(s.chat, tokenize=False),
    "chat, 20 turns, ids": lambda t, s: t.apply_chat_template(s.chat),
    "chat, 20 turns, 15 tools, ids": lambda t, s: t.apply_chat_template(s.chat, tools=[TOOL] * 15),
    "chat, 20 turns, assistant mask": lambda t, s: t.apply_chat_template(s.chat, return_assistant_tokens_mask=True),
}


def microseconds(call: Callable[[Any, Sample], object], tok: Any, samples: list[Sample]) -> float:
    return common.seconds(lambda: [call(tok, sample) for sample in samples]) / len(samples) * 1e6


def two_threads(tok: Any, chat: list[dict[str, str]]) -> float:
    """How many times as fast two threads render as one, by the best of 15 runs of each."""

    def render(count: int) -> None:
        for _ in range(count):
            tok.apply_chat_template(chat, tokenize=False)

    with ThreadPoolExecutor(2) as pool:
        runs = [[common.seconds(lambda n: list(pool.map(render, n)), n) for n in ([200], [100] * 2)] for _ in range(15)]
    return min(run[0] for run in runs) / min(run[1] for run in runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=common.MODEL)
    parser.add_argument("--text")
    args = parser.parse_args()
    plain = common.load_plain(args.model)
    tok, prompts = tokpool.wrap(plain), common.chunks(common.text(args.text))
    rounds = [[Sample(plain, text) for text in prompts[start : start + 15]] for start in range(0, 105, 15)]
    rows = []
    for name, call in CALLS.items():
        times = [[microseconds(call, t, samples) for t in (tok, plain)] for samples in rounds]
        ours, theirs = map(statistics.median, zip(*times, strict=True))
        rows.append((name, ours, theirs, theirs / ours))
    common.print_table(["Call", "tokpool µs", "transformers µs", "× faster"], rows)
    print(f"Two threads render a chat of 200 turns {two_threads(tok, rounds[0][0].chat * 10):.2f}× as fast as one.")


if __name__ == "__main__":
    main()
