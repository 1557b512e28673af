"""Tokenizes a corpus on Ray Data.

python examples/ray_data.py TOKENIZER TEXT_FILES OUTPUT_FOLDER
"""

import sys
from collections.abc import Callable
from typing import Any

import pyarrow as pa
import ray
import tokpool


class Worker:
    """Ray makes one for each worker, so the tokenizer is loaded once there."""

    def __init__(self, model: str, load: Callable[[str], Any]) -> None:
        tokpool.configure(threads=1)  # the workers already fill the cores
        self.tokenizer = load(model)

    def __call__(self, batch: Any) -> Any:
        ids = self.tokenizer(batch["text"].to_pylist(), return_attention_mask=False)["input_ids"]
        return batch.append_column("input_ids", pa.array(ids, pa.list_(pa.int32())))


def tokenize(rows: Any, model: str, workers: int = 2, load: Callable[[str], Any] = tokpool.from_pretrained) -> Any:
    pool = ray.data.ActorPoolStrategy(size=workers)
    # Workers that reserved every core would leave none for reading and writing, and the job would stall.
    return rows.map_batches(
        Worker, fn_constructor_args=(model, load), compute=pool, num_cpus=0.5, batch_format="pyarrow", batch_size=512
    )


if __name__ == "__main__":
    model, source, destination = sys.argv[1:]
    tokenize(ray.data.read_text(source), model).write_parquet(destination)
