"""Draws the figures that `peers.py --json` saved. Needs matplotlib."""

import argparse
import json
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", type=Path)
    parser.add_argument("picture", type=Path)
    parser.add_argument("--title", default="")
    args = parser.parse_args()
    rows = json.loads(args.figures.read_text())
    loads = list(dict.fromkeys(row["load"] for row in rows))
    bars: dict[str, tuple[str, Callable[[Any], float]]] = {
        "transformers": ("#b8b8b8", lambda row: row["us"]["transformers"]),
        "best exact peer": ("#e3a03c", lambda row: row["us"]["tokpool"] * row["vs_best"]),
        "tokpool": ("#1f6fb2", lambda row: row["us"]["tokpool"]),
    }
    figure, axes = plt.subplots(figsize=(10, 3.8), layout="constrained")
    for index, (name, (colour, microseconds)) in enumerate(bars.items()):
        means = [statistics.geometric_mean(microseconds(row) for row in rows if row["load"] == load) for load in loads]
        drawn = axes.bar([at + (index - 1) * 0.29 for at in range(len(loads))], means, 0.27, label=name, color=colour)
        axes.bar_label(drawn, [f"{mean:,.{int(mean < 10)}f}" for mean in means], fontsize=6.3)
    axes.set(yscale="log", ylim=(1, None), ylabel="µs a call (lower is better)", title=args.title)
    axes.set_xticks(range(len(loads)), loads)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(args.picture, dpi=110)


if __name__ == "__main__":
    main()
