"""Draw the README's chart from the tables of docs/performance.md."""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parent.parent / "docs"
# The chart's label, the benchmark, and the start of its row.
ROWS = [
    ("permutation, 1e7", "permutation", "n = 1e7"),
    ("shuffle, 1e7 float32", "shuffle", "1e7 float32"),
    ("shuffle, 1e6 × 128 float32", "shuffle", "1e6 × 128"),
    ("Loader, 64-byte rows", "loader", "2e6 rows of 64 B, batch 256"),
    ("Loader, 512-byte rows", "loader", "1e6 rows of 512 B, batch 1024"),
    ("Loader, pandas", "containers", "pandas, 17 numeric columns, batch 64"),
    ("Loader, Parquet", "parquet_peers", "Beside petastorm"),
    ("Loader, Parquet numbers", "parquet", "4e6 rows × 41"),
    ("Loader, Parquet tokens", "parquet", "4.8e5 lists"),
    ("ShuffleBuffer, 1e5 rows", "buffer", "Capacity 1e5"),
    ("unique and inverse, 5e5 ids", "unique_ids", "N = 5e5, M = 5e5, inverse"),
    ("Max pool, NCHW", "max_pooling", "Forward, 64×32×28×28, 2/2, NCHW"),
    ("Max pool, channels-last", "max_pooling", "Forward, 64×32×28×28, 2/2, channels-last"),
    ("croupier shuffle, 500 MB of lines", "text_files", "500 MB of lines"),
    ("croupier shuffle, Parquet", "parquet_files", "4e6 rows"),
]


def main() -> None:
    page = (DOCS / "performance.md").read_text("utf-8")
    figure = Figure((8, 4.6), dpi=110, layout="constrained")
    axes = figure.subplots()
    for place, (_, name, work) in enumerate(ROWS):
        row = re.search(rf"(?s)<!-- {name} -->.*?\| {re.escape(work)}([^\n]*)", page)[1]
        _, _, peer, _, ratio, *_ = (cell.strip() for cell in row.split("|"))
        times = float(ratio[:-1])
        axes.barh(place, times - 1, left=1, color="#2a6f97")
        axes.text(1.05 * max(1, times), place, f"{times:.1f}x {peer}", va="center", fontsize=8)
    axes.set_yticks(range(len(ROWS)), [label for label, *_ in ROWS], fontsize=9)
    axes.set(
        xscale="log", xlim=(0.3, 150), ylim=(len(ROWS) - 0.4, -0.6), xlabel="Times as fast as the peer, on two cores"
    )
    axes.set_xticks([0.5, 1, 2, 5, 10, 20, 50], ["0.5", "1", "2", "5", "10", "20", "50"])
    axes.axvline(1, color="black", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "ratios.png")


if __name__ == "__main__":
    main()
