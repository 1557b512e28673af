"""Tokenizes a corpus with `datasets`.

python examples/datasets_map.py TOKENIZER TEXT_FILES OUTPUT_FOLDER
"""

import sys
from typing import Any

import datasets
import tokpool


def tokenize(rows: Any, tokenizer: Any) -> Any:
    # One process is enough, since a large batch uses tokpool's own threads.
    return rows.with_format("arrow").map(tokenizer.encode_arrow, batched=True, batch_size=4096)


if __name__ == "__main__":
    model, source, destination = sys.argv[1:]
    tokenize(datasets.Dataset.from_text(source), tokpool.from_pretrained(model)).save_to_disk(destination)
