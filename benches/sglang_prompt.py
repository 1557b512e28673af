"""Long prompts through SGLang's parallel encoder: on transformers, and where tokpool displaces it."""

import statistics

import common
import tokpool
from sglang.srt.entrypoints.openai.parallel_prompt_encode import parallel_prompt_encode


def main() -> None:
    plain, pooled, rows = common.load_plain(common.MODEL), tokpool.from_pretrained(common.MODEL), []
    for size, body in ((32_768, common.text()[:700_000]), (131_072, common.text()[700_000:])):
        times = []
        for text in common.chunks(body, size):
            took = [common.seconds(parallel_prompt_encode, tok, text) for tok in (plain, pooled)]
            times.append([common.seconds(plain.encode, text), *took])
            assert parallel_prompt_encode(pooled, text) == plain.encode(text)
        serial, parallel, ours = (statistics.median(column) * 1e3 for column in zip(*times, strict=True))
        rows.append([f"{size:,}", serial, parallel, f"{ours:.2f}", parallel / ours])
    common.print_table(["Characters", "transformers ms", "SGLang's encoder ms", "tokpool ms", "× SGLang's"], rows)


if __name__ == "__main__":
    main()
