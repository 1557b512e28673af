"""A prompt full of image tokens through SmolVLM's processor. Needs torch, torchvision, pillow and num2words."""

import statistics
from typing import Any

import common
import tokpool
from PIL import Image
from tqdm import trange
from transformers import AutoProcessor


def main() -> None:
    plain, pooled = (AutoProcessor.from_pretrained("HuggingFaceTB/SmolVLM-256M-Instruct") for _ in range(2))
    pooled.tokenizer = tokpool.wrap(pooled.tokenizer)
    inputs = {"text": "User:<image><image>What differs?", "images": [Image.new("RGB", (1024, 768))] * 2}
    ids = plain(**inputs)["input_ids"]
    assert pooled(**inputs)["input_ids"] == ids
    expanded = plain.tokenizer.decode(ids[0])

    def whole(processor: Any) -> float:
        return common.seconds(processor, **inputs)

    def tokenizing(processor: Any) -> float:
        return common.seconds(processor.tokenizer, [expanded])

    rows = []
    for name, call in ((f"The tokenizer alone ({len(ids[0]):,} tokens)", tokenizing), ("With the images", whole)):
        times = [(call(plain), call(pooled)) for _ in trange(60, desc=name)]
        before, after = (statistics.median(column) * 1e6 for column in zip(*times, strict=True))
        rows.append([name, before, after, f"{statistics.median(a / b for a, b in times):.2f}"])
    common.print_table(["Call", "transformers µs", "tokpool µs", "× faster"], rows)


if __name__ == "__main__":
    main()
