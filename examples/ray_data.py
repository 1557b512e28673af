"""Tokenizes a corpus on Ray Data.

python examples/ray_data.py TOKENIZER PARQUET_FILES OUTPUT_FOLDER
"""

import sys
from typing import Any

import ray
import tokpool


class Worker:
    """Ray makes one for each worker, so the tokenizer is loaded once there."""

    def __init__(self, model: str) -> None:
        tokpool.configure(threads=1)  # the workers already fill the cores
        self.tokenizer = tokpool.from_pretrained(model)

    def __call__(self, batch: Any) -> Any:
        # Arrow in and out: NumPy, Ray's default, would make an object of each row.
        return self.tokenizer.encode_arrow(batch)


def tokenize(rows: Any, model: str, workers: int = 2, worker: type = Worker) -> Any:
    pool = ray.data.ActorPoolStrategy(size=workers)
    # Workers that reserved every core would leave none for reading and writing, and the job would stall.
    return rows.map_batches(
        worker, fn_constructor_args=(model,), compute=pool, num_cpus=0.5, batch_format="pyarrow", batch_size=4096
    )


if __name__ == "__main__":
    model, source, destination = sys.argv[1:]
    tokenize(ray.data.read_parquet(source), model).write_parquet(destination)
