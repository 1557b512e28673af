"""The `datasets`, Polars and Ray Data examples beside the usual jobs on plain transformers. It checks the ids.

Each job reads Parquet and ends with Arrow. The times include loading the tokenizer.
Ray looks for its own address and for cloud metadata, so this refuses to run it unless loopback is the
only network: tests/integrations/loopback_only.sh python benches/corpus.py FOLDER
"""

import argparse
import os
import runpy
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import common
import numpy  # noqa: F401  (before pyarrow, which would load a C++ library that is too old for conda's torch)
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import tokpool
from common import servers

EXAMPLES = Path(__file__).parent.parent / "examples"
FILES = 16


def example(name: str) -> Any:
    return runpy.run_path(str(EXAMPLES / name))["tokenize"]


def plain_ids(tokenizer: Any, texts: list[str]) -> Any:
    return pa.array(tokenizer(texts, return_attention_mask=False)["input_ids"], pa.list_(pa.int32()))


def on_datasets(files: list[str], model: str, plain: bool) -> Iterator[Any]:
    import datasets

    datasets.disable_progress_bars()
    rows = datasets.Dataset(pq.read_table(files))
    if plain:
        tokenizer = common.load_plain(model)
        done = rows.map(lambda batch: tokenizer(batch["text"], return_attention_mask=False), batched=True)
    else:
        done = example("datasets_map.py")(rows, tokpool.from_pretrained(model))
    yield done.data["input_ids"]


def on_polars(files: list[str], model: str, plain: bool) -> Iterator[Any]:
    import polars as pl

    if plain:
        yield plain_ids(common.load_plain(model), pl.read_parquet(files)["text"].to_list())
    else:
        rows = example("polars_column.py")(pl.scan_parquet(files), tokpool.from_pretrained(model))
        yield rows.collect()["input_ids"].to_arrow()


def on_ray(files: list[str], model: str, plain: bool) -> Iterator[Any]:
    import ray

    class Plain:
        def __init__(self, model: str) -> None:
            from transformers import AutoTokenizer

            self.tokenizer = AutoTokenizer.from_pretrained(model)

        def __call__(self, batch: Any) -> Any:
            ids = self.tokenizer(batch["text"].to_pylist(), return_attention_mask=False)["input_ids"]
            return pa.table({"input_ids": pa.array(ids, pa.list_(pa.int32()))})

    done = example("ray_data.py")(ray.data.read_parquet(files), model, **({"worker": Plain} if plain else {}))
    yield from (batch["input_ids"] for batch in done.iter_batches(batch_size=None, batch_format="pyarrow"))


def timed(job: Callable[..., Iterator[Any]], *args: Any) -> tuple[float, int]:
    """Seconds, and the sum of the ids, since Ray keeps no order."""
    start = time.perf_counter()
    total = sum(pc.sum(pc.list_flatten(column)).as_py() for column in job(*args))
    return time.perf_counter() - start, total


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", help="a saved tokenizer")
    parser.add_argument("--text", help="a UTF-8 file, which is repeated")
    parser.add_argument("--megabytes", type=int, default=32, help="what transformers gets")
    parser.add_argument("--times", type=int, default=1, help="how many times that tokpool gets")
    parser.add_argument("--jobs", default="datasets,polars,ray")
    args = parser.parse_args()
    if not servers.has_only_loopback():
        parser.error("run this through tests/integrations/loopback_only.sh")
    os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "HF_HUB_OFFLINE": "1", "RAY_DATA_DISABLE_PROGRESS_BARS": "1"}
    import ray

    prompts, count = common.chunks(common.text(args.text)), args.megabytes * 10**6 // common.PROMPT_CHARS // FILES
    jobs, rows = {"datasets": on_datasets, "polars": on_polars, "ray": on_ray}, []
    with tempfile.TemporaryDirectory() as folder:
        files = [f"{folder}/{index}.parquet" for index in range(FILES * args.times)]
        for index, file in enumerate(files[:FILES]):
            texts = [prompts[(index * count + row) % len(prompts)] for row in range(count)]
            pq.write_table(pa.table({"text": texts}), file)
            for again in files[index + FILES :: FILES]:
                os.link(file, again)
        for name in args.jobs.split(","):
            if name == "ray":
                ray.init(
                    "local", num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1", log_to_driver=False
                )
            ours, got = timed(jobs[name], files, args.folder, False)
            theirs, want = timed(jobs[name], files[:FILES], args.folder, True)
            start_up = timed(jobs[name], files[:1], args.folder, False)[0]
            speeds = args.megabytes / theirs, args.megabytes * args.times / ours
            same = "same" if got == want * args.times else "DIFFERENT"
            rows.append([name, theirs, ours, start_up, *speeds, speeds[1] / speeds[0], same])
        ray.shutdown()
    times = ["transformers s", "tokpool s", "One file s"]
    common.print_table(["Job", *times, "transformers MB/s", "tokpool MB/s", "× faster", "Ids"], rows)
    return any(row[-1] != "same" for row in rows)


if __name__ == "__main__":
    sys.exit(main())
