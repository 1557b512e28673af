"""The Ray Data and `datasets` examples beside the same jobs on plain transformers. It checks the ids.

Ray looks for its own address and for cloud metadata, so this refuses to run it unless loopback is the
only network: tests/integrations/loopback_only.sh python benches/corpus.py FOLDER
"""

import argparse
import contextlib
import os
import runpy
import socket
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import common
import tokpool

EXAMPLES = Path(__file__).parent.parent / "examples"
Load = Callable[[str], Any]


def on_datasets(texts: list[str], folder: str, load: Load) -> list[list[int]]:
    import datasets

    datasets.disable_progress_bars()
    tokenize = runpy.run_path(str(EXAMPLES / "datasets_map.py"))["tokenize"]
    return list(tokenize(datasets.Dataset.from_dict({"text": texts}), load(folder)).to_dict()["input_ids"])


def on_ray(texts: list[str], folder: str, load: Load) -> list[list[int]]:
    import ray

    tokenize = runpy.run_path(str(EXAMPLES / "ray_data.py"))["tokenize"]
    rows = ray.data.from_items([{"index": i, "text": text} for i, text in enumerate(texts)], override_num_blocks=16)
    done = tokenize(rows, folder, load=load).select_columns(["index", "input_ids"]).to_arrow_refs()
    ids = {row["index"]: row["input_ids"] for block in ray.get(done) for row in block.to_pylist()}
    return [ids[index] for index in range(len(texts))]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", help="a saved tokenizer")
    parser.add_argument("--texts", type=int, default=30_000)
    args = parser.parse_args()
    if any(name != "lo" for _, name in socket.if_nameindex()):
        parser.error("run this through tests/integrations/loopback_only.sh")
    os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "HF_HUB_OFFLINE": "1", "RAY_DATA_DISABLE_PROGRESS_BARS": "1"}
    import ray
    from transformers import AutoTokenizer

    prompts = common.chunks(common.text())
    texts, rows, same = [prompts[i % len(prompts)] for i in range(args.texts)], [], True
    with contextlib.ExitStack() as stack:
        for name, job in (("datasets", on_datasets), ("Ray Data", on_ray)):
            if job is on_ray:
                ray.init(
                    address="local",
                    num_cpus=2,
                    include_dashboard=False,
                    _node_ip_address="127.0.0.1",
                    log_to_driver=False,
                )
                stack.callback(ray.shutdown)
            results, times = [], []
            for load in (tokpool.from_pretrained, AutoTokenizer.from_pretrained):
                start = time.perf_counter()
                results.append(job(texts, args.folder, load))
                times.append(time.perf_counter() - start)
            same &= results[0] == results[1] and len(results[0]) == len(texts)
            rows.append([name, times[1], times[0], times[1] / times[0], "same" if same else "DIFFERENT"])
    common.print_table(["Job, two workers", "transformers s", "tokpool s", "× faster", "Ids"], rows)
    return not same


if __name__ == "__main__":
    sys.exit(main())
