"""Draws the figures that `peers.py --json` saved. Needs matplotlib."""

import argparse
import json
import statistics
from pathlib import Path

import matplotlib.pyplot as plt


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", type=Path)
    parser.add_argument("picture", type=Path)
    parser.add_argument("--title", default="")
    args = parser.parse_args()
    rows = json.loads(args.figures.read_text())
    loads = list(dict.fromkeys(row["load"] for row in rows))
    figure, panels = plt.subplots(1, 2, figsize=(10, 3.8), sharey=True, layout="constrained")
    for axes, key, name in zip(
        panels, ("vs_transformers", "vs_best"), ("transformers", "the best exact peer"), strict=True
    ):
        ratios = [[row[key] for row in rows if row["load"] == load and row[key]] for load in loads]
        means = [statistics.geometric_mean(each) if each else 1 for each in ratios]
        # A bar starts at equal speed, so that one that is slower points left.
        bars = axes.barh(loads, [mean - 1 for mean in means], left=1, color="#1f6fb2")
        labels = [f"{mean:,.{int(mean < 10)}f}×" for mean in means]
        axes.bar_label(
            bars, [label if each else "no peer has it" for label, each in zip(labels, ratios, strict=True)], padding=3
        )
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set(xscale="log", xlim=(0.8, 2 * max(means)), xlabel=f"Times as fast as {name}")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.spines[["top", "right", "left"]].set_visible(False)
    panels[0].invert_yaxis()
    figure.suptitle(args.title)
    figure.savefig(args.picture, dpi=110)


if __name__ == "__main__":
    main()
