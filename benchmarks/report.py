"""Tables and the plot."""

import statistics
from pathlib import Path

from .harness import OURS, Row


def duration(seconds: float) -> str:
    value, unit = next(
        (seconds / scale, unit)
        for scale, unit in ((1, "s"), (1e-3, "ms"), (1e-6, "µs"))
        if seconds >= 0.9995 * scale or unit == "µs"
    )
    return f"{value:.3g} {unit}"


def lead(row: Row) -> float:
    """The fastest peer's time over ours."""
    return min(row.seconds[peer] for peer in row.peers) / row.seconds[OURS]


def table(title: str, rows: list[Row]) -> str:
    """Markdown. Beside each other time is its ratio to ours."""
    columns = list(dict.fromkeys(name for row in rows for name in row.seconds))
    lines = [
        f"### {title}",
        "",
        f"| Case | {' | '.join(columns)} |",
        "|---" * (len(columns) + 1) + "|",
    ]
    for row in rows:
        cells = [row.name, duration(row.seconds[OURS])]
        for name in columns[1:]:
            ratio = row.seconds.get(name, 0) / row.seconds[OURS]
            times = (
                f"{ratio:.0f}" if ratio >= 20 else f"{ratio:.1f}" if ratio >= 2 else f"{ratio:.2f}"
            )
            cells.append(f"{duration(row.seconds[name])} ({times}x)" if ratio else "")
        lines.append(f"| {' | '.join(cells)} |")
    if leads := [lead(row) for row in rows if row.peers and row.count >= 1000]:
        mean = statistics.geometric_mean(leads)
        lines += [
            "",
            f"Over the best peer, from 1,000 boxes: least {min(leads):.1f}x, geomean {mean:.1f}x.",
        ]
    if notes := [f"- {row.name}: {note}." for row in rows for note in row.notes]:
        lines += ["", *notes]
    for row in rows:
        if row.kernels:
            lines += ["", f"Kernels, {row.name}:"]
            lines += [f"- {duration(time)}: `{name[:120]}`" for name, time in row.kernels.items()]
    return "\n".join(lines) + "\n"


def plot(rows: list[Row], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4.5), layout="constrained")
    axes = figure.subplots()
    for name in dict.fromkeys(name for row in rows for name in row.seconds):
        points = [(row.count, row.seconds[name]) for row in rows if name in row.seconds]
        axes.loglog(
            *zip(*points, strict=True),
            "o-",
            label=name,
            linewidth=3 if name == OURS else 1,
            markersize=4,
        )
    axes.set(xlabel="boxes", ylabel="seconds", title="nms on an ordinary scene: one class, IoU 0.5")
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=110)
