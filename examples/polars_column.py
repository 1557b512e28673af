"""Adds a column of ids with Polars.

python examples/polars_column.py TOKENIZER PARQUET_FILES OUTPUT_FILE
"""

import sys
from typing import Any

import polars as pl
import tokpool


def tokenize(rows: Any, tokenizer: Any) -> Any:
    def encode(texts: Any) -> Any:
        return pl.Series(tokenizer.encode_arrow(texts)["input_ids"])

    return rows.with_columns(input_ids=pl.col("text").map_batches(encode, pl.List(pl.Int32), is_elementwise=True))


if __name__ == "__main__":
    model, source, destination = sys.argv[1:]
    tokenize(pl.scan_parquet(source), tokpool.from_pretrained(model)).sink_parquet(destination)
