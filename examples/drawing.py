"""Side-by-side pictures of boxes, for the examples."""

from pathlib import Path
from typing import Any

from matplotlib import colormaps
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from torch import Tensor


def draw(panels: dict[str, tuple[Tensor, Tensor]], path: Path, image: Any = None) -> None:
    """Each panel is a title with xyxy boxes and their labels, drawn over `image` if given."""
    figure = Figure(figsize=(6 * len(panels), 5), layout="constrained")
    row = figure.subplots(1, len(panels), sharex=True, sharey=True, squeeze=False)[0]
    for axes, (title, (boxes, labels)) in zip(row, panels.items(), strict=True):
        corners = boxes[:, [0, 1, 2, 1, 2, 3, 0, 3]].view(-1, 4, 2).tolist()
        colours = colormaps["tab10"]((labels % 10).numpy())
        axes.add_collection(
            PolyCollection(corners, facecolors="none", edgecolors=colours, linewidths=0.9)
        )
        axes.set(title=f"{title}: {len(boxes)} boxes", aspect="equal")
        if image is None:
            axes.autoscale()
            axes.yaxis.set_inverted(True)
        else:
            axes.imshow(image)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)
    print(f"Drew {path}")
