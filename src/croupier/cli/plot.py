"""Drawing the labels of an epoch's batches."""

import numpy as np

from croupier.cli.display import printable
from croupier.files.inspection import Mixing
from croupier.runtime.optional import require

_MOST_IN_LEGEND = 20


def draw(path: str, label: str, panels: dict[str, Mixing]) -> None:
    matplotlib = require("matplotlib", "plot", "--plot")
    with matplotlib.rc_context({"text.parse_math": False, "text.usetex": False, "font.size": 9}):
        figure = require("matplotlib.figure", "plot", "--plot").Figure(
            (8, 1.8 * len(panels)), dpi=110, layout="constrained"
        )
        for axes, (title, mixed) in zip(figure.subplots(len(panels), sharex=True), panels.items(), strict=True):
            areas = axes.stackplot(np.linspace(0, 100, len(mixed.shares)), mixed.shares.T, step="mid", linewidth=0)
            axes.set(xlim=(0, 100), ylim=(0, 1), ylabel="Share of a batch")
            axes.set_title(f"{printable(title)}: distance {mixed.distance:.3f}", loc="left")
        axes.set_xlabel(f"Percent of the epoch. A full shuffle's distance is {mixed.full_shuffle:.3f}.")
        if len(mixed.labels) <= _MOST_IN_LEGEND:
            names = [printable(str(name))[:30] for name in mixed.labels]
            figure.legend(areas[::-1], names[::-1], title=printable(label), loc="outside right center", frameon=False)
        figure.savefig(path)
