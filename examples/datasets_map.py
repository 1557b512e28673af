"""Tokenizes a corpus with `datasets`.

python examples/datasets_map.py TOKENIZER TEXT_FILES OUTPUT_FOLDER
"""

import sys
from typing import Any

import datasets
import tokpool


def tokenize(rows: Any, tokenizer: Any, workers: int = 2) -> Any:
    def encode(batch: dict[str, Any]) -> dict[str, Any]:
        tokpool.configure(threads=1)  # the workers already fill the cores
        return {"input_ids": tokenizer(batch["text"], return_attention_mask=False)["input_ids"]}

    # Each worker unpickles the tokenizer once.
    return rows.map(encode, batched=True, num_proc=workers)


if __name__ == "__main__":
    model, source, destination = sys.argv[1:]
    tokenize(datasets.Dataset.from_text(source), tokpool.from_pretrained(model)).save_to_disk(destination)
