"""Write the tables of docs/performance.md, and the README's chart, from the latest results of each benchmark."""

import json
import re
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import RESULTS, SIZES, count

DOCS = Path(__file__).parent.parent / "docs"


class Job(NamedTuple):
    """A job is the rows of some benchmarks whose labels match a pattern. It is shown as their range."""

    label: str
    benchmarks: str
    pattern: str = r"^\S"

    def rows(self):
        found = [
            row for name in self.benchmarks.split() for row in json.loads((RESULTS / f"{name}.json").read_text("utf-8"))
        ]
        return [row for row in found if re.search(self.pattern, row["work"])]


def each(benchmarks, pattern=r"^\S"):
    """Give each row a line of its own."""
    return Job("", benchmarks, pattern)


TABLES = {
    "parquet": [each("parquet parquet_compressed parquet_defaults")],
    "other loaders": [each("other_loaders")],
    "mixing": [each("mixing")],
    "stores": [
        each("parquet_store", r"^[^ B]"),
        Job("The first three, if the loop fetches four groups at once", "parquet_store", "^  if"),
    ],
    "stores' bytes": [each("parquet_store", "^Bytes")],
    "scans": [
        Job("`concat` of 3 or 100 scans", "scan_views", "concat"),
        Job("`mix` of 3 or 100 scans", "scan_views", r"mix` of \d"),
        each("scan_views", "two classes"),
        Job("90% of the users or rows", "scan_views", "90%"),
        each("scan_encode", "^4 columns"),
        Job("The same three", "scan_encode", "^  the same"),
        each("scan_others", "^A mix"),
        Job("The first batch after a resume", "scan_others", "^First"),
        each("sequences", "^A packed"),
        Job("The same", "sequences", "^  the same"),
        each("sequences", "^(1e9|Planning)"),
    ],
    "memory": [
        Job("The Loader's peak over two epochs, on 17 sets", "parquet_memory"),
        Job("The same for mixes and splits", "scan_others", "^Peak"),
        each("command_limits", "budget|sorted"),
        Job("The share of the Loader's CPU time that holds the GIL", "parquet_gil"),
    ],
    "arrays": [
        Job("Loader, rows of 64 bytes", "loader", r"^2e6|as tensors|^\(x, y\), batch 256"),
        Job("Loader, rows of about 500 bytes", "loader", r"512 B|480 B"),
        Job("Loader, rows of 3 kB to 4 MB", "loader", "^Rows of"),
        each("loader", "^1000 rows"),
        Job("Loader, lists of items", "items"),
        *(Job(f"Loader, {kind}", "containers", f"^{kind}") for kind in ("pandas", "Polars", "CSR", "Hugging Face")),
        Job("Loader, views", "views", "^(shuffled|concat|windows)"),
        Job("A small MLP on the same cores", "training"),
        Job("`permutation`, 1e4 to 5e7", "permutation", "n = (1e[4-9]|5e7)"),
        Job("`shuffle`, 5 MB and up", "shuffle", r"^(?!1e3)(?!.*out=)"),
        Job("`shuffle` in place", "in_place", "float32$"),
        Job("`ShuffleBuffer` of 1e4 rows", "buffer", "Capacity 1e4"),
        Job("`ShuffleBuffer` of 1e5 rows and more", "buffer", "Capacity 1e[56]"),
        Job("Stratified splits and folds", "splits"),
    ],
    "workers": [each("workers", r"^(Pure|JPEG|Tensors)"), Job("The same, with `threads=True`", "workers", "threads")],
    "command": [each("parquet_files", "^(?!The output)"), each("conversions text_files")],
    "command's figures": [each("parquet_files", "^The output"), each("command_limits", "CPU time")],
    "kernels": [
        Job("`unique`, 1e4 ids and more", "unique_ids", "^N = [15]e[45]"),
        Job("`unique`, 64-bit keys and floats, with the inverse", "unique_keys"),
        Job("`unique`, rows", "unique_other", "^axis"),
        Job("`unique`, 100 values", "unique_ids unique_other", "^(N = 100,|100 float)"),
        *(
            Job(f"{kind} pooling, {layout}", name, layout)
            for kind, name in (("Max", "max_pooling"), ("Average", "avg_pooling"))
            for layout in ("NCHW", "channels-last")
        ),
        Job("The modules, on other shapes and types", "other_pooling"),
        *(Job(f"Straight after a torch operation, {own}", "busy_pooling", own) for own in ("NCHW", "channels-last")),
        Job("A CSR gradient", "sparse_pooling", "^CSR gradient"),
        Job("A CSR `x`", "sparse_pooling", "^CSR x"),
    ],
    "sizes": [
        Job("`take`, from 15 kinds of data", "every_take"),
        Job("`shuffle`", "every_shuffle"),
        Job("Loader", "every_loader"),
        Job("`unique`", "every_unique"),
        Job("Views, `collate` and `pad_sequences`", "every_other"),
        Job("Pooling", "every_pooling"),
    ],
    "start": [each("start_up"), each("ranks", "^First batch")],
}

CHART = [
    Job("Parquet: numbers, tokens, vectors", "parquet"),
    Job("Parquet: text, images, Zstandard", "parquet_compressed"),
    Job("Parquet: writers' defaults", "parquet_defaults"),
    Job("Loader: arrays, 64 bytes to 4 MB a row", "loader", "^(?!1000 rows)"),
    Job("Loader: frames, CSR", "containers", "^(pandas|Polars|CSR)"),
    Job("Loader: worker processes", "workers", r"^(Pure|JPEG|Tensors)"),
    Job("shuffle, 5 MB and up", "shuffle", r"^(?!1e3)(?!.*out=)"),
    Job("unique, 1e4 values and up", "unique_ids unique_keys", "^(N = [15]e[45]|[^N])"),
    Job("Pooling", "max_pooling avg_pooling"),
    Job("The command: Parquet", "parquet_files", "^(?!The output)"),
    Job("The command: text to Parquet", "conversions"),
    Job("The command: lines and CSV", "text_files"),
]


def ratios(values):
    """Return a range of ratios, in which a loss is bold."""
    shown = (f"{value:.{2 if value < 1 else 1 if value < 10 else 0}f}" for value in (min(values), max(values)))
    return " to ".join(f"**{own}x**" if float(own) < 1 else f"{own}x" for own in dict.fromkeys(shown))


def names(rows, key):
    return ", ".join(dict.fromkeys(row[key] for row in rows))


def cells(label, rows):
    if "sizes" in rows[0]:
        return {"Work": label} | {
            f"{count(n)} rows": ratios([row["sizes"][i] for row in rows]) for i, n in enumerate(SIZES)
        }
    if "value" in rows[0]:
        values = [row["value"] for row in rows]
        if len(values) > 1:
            values.sort(key=lambda value: float(re.match(r"[\d.]+", value)[0]))
            values = [re.match(r"[\d.]+%?", values[0])[0], values[-1]]
        return {"Work": label, "Measured": " to ".join(values)}
    shown = {"Work": label, "Fastest peer": names(rows, "peer"), "Ratio": ratios([row["ratio"] for row in rows])}
    shares = [row["share"] for row in rows if row["share"]]
    limit = " to ".join(dict.fromkeys(f"{own:.0%}" for own in (min(shares), max(shares)))) if shares else ""
    return shown | ({"Share of the limit": limit} if limit else {})


def table(jobs):
    lines = []
    for job in jobs:
        rows = job.rows()
        lines += [cells(job.label, rows)] if job.label else [cells(row["work"].strip(), [row]) for row in rows]
    columns = list(dict.fromkeys(name for line in lines for name in line))
    body = [columns, ["---"] * len(columns), *([line.get(name, "") for name in columns] for line in lines)]
    return "".join(f"| {' | '.join(line)} |\n" for line in body)


def draw():
    from matplotlib.figure import Figure

    figure = Figure((8, 4.2), dpi=110, layout="constrained")
    axes = figure.subplots()
    for place, job in enumerate(CHART):
        values = [row["ratio"] for row in job.rows()]
        axes.plot([min(values), max(values)], [place] * 2, color="#a9c6d9", linewidth=9, solid_capstyle="round")
        axes.plot(values, [place] * len(values), ".", color="#1d4e6b")
        axes.text(1.12 * max(values), place, ratios(values).replace("*", ""), va="center", fontsize=8)
    axes.set_yticks(range(len(CHART)), [job.label for job in CHART], fontsize=9)
    axes.set(xscale="log", xlim=(0.35, 80), ylim=(len(CHART) - 0.4, -0.6))
    axes.set_xlabel("Times as fast as the fastest peer, on two cores. Each dot is one kind of data.", fontsize=9)
    axes.set_xticks([0.5, 1, 2, 5, 10, 20], ["0.5", "1", "2", "5", "10", "20"])
    axes.axvline(1, color="black", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "ratios.png")


def has_results(jobs):
    return all((RESULTS / f"{name}.json").exists() for job in jobs for name in job.benchmarks.split())


def main():
    page = (DOCS / "performance.md").read_text("utf-8")
    for name, jobs in TABLES.items():
        if has_results(jobs):
            before, marker, rest = page.partition(f"<!-- {name} -->\n")
            page = before + marker + table(jobs) + rest[rest.index("<!-- end -->") :]
        else:
            print(f"The table {name!r} stays as it is, since not all of its benchmarks have been run.")
    (DOCS / "performance.md").write_text(page, "utf-8")
    if has_results(CHART):
        draw()


if __name__ == "__main__":
    main()
