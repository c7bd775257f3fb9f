"""The results as Markdown tables, and as a chart."""

import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from benchmarks.speed.running import FLOAT32, OURS, PLAIN

Runs = list[dict[str, Any]]

GOAL = 0.75
_PEERS = ("Ludwig", "Flair")
_COLUMNS = {
    "Seconds an epoch": lambda runs: f"{epoch_of(runs):.1f}",
    "Best score (epochs)": lambda runs: _scores(runs),
    f"Seconds to {GOAL:.0%}": lambda runs: _time_to_goal(runs),
    "Rows predicted a second": lambda runs: _median(runs, "rows_a_second", ",.0f"),
    "One row, ms": lambda runs: _median(runs, "latency", ".1f", 1000),
    "Seconds to the first step": lambda runs: _median(runs, "first_step", ".1f"),
    "Peak GB": lambda runs: _median(runs, "memory", ".2f"),
}


def epoch_of(runs: Runs, epochs: int | None = None) -> float:
    """The median over the runs of the mean of each one's first epochs, or of all."""
    return statistics.median(statistics.mean(run["epochs"][:epochs]) for run in runs)


def tables(results: dict[str, Any]) -> Iterator[str]:
    """The lines of the report."""
    yield results["machine"]
    rows = [
        [job, side, *(cell(runs) for cell in _COLUMNS.values())]
        for job, sides in results["runs"].items()
        for side, runs in sides.items()
    ]
    yield from _table(["Job", "Trainer", *_COLUMNS], rows)
    ratios = {
        job: _ratios(sides, results["limits"].get(job)) for job, sides in results["runs"].items()
    }
    names = dict.fromkeys(name for own in ratios.values() for name in own)
    rows = [[n, *(f"{own[n]:.2f}" if n in own else "" for own in ratios.values())] for n in names]
    yield from _table(["Ratio", *ratios], rows)
    if gains := [ratios[job].get(f"Training, against {PLAIN}") for job in results["limits"]]:
        yield f"\nGeometric mean against {PLAIN}: {statistics.geometric_mean(gains):.2f}" * all(
            gains
        )
    starts = results["starts"]
    yield from _table(list(starts), [[f"{seconds:.2f} s" for seconds in starts.values()]])


def draw(results: dict[str, Any], path: Path) -> None:
    """The seconds an epoch of each reference job."""
    figure = Figure(figsize=(10, 2.3), layout="constrained")
    limits = results["limits"]
    for axes, job in zip(figure.subplots(1, len(limits), squeeze=False)[0], limits, strict=True):
        sides = results["runs"][job]
        bars = {side: epoch_of(sides[side]) for side in (OURS, PLAIN, *_PEERS) if side in sides}
        colours = ["tab:blue" if side == OURS else "darkgray" for side in bars]
        axes.bar_label(axes.barh(list(bars), list(bars.values()), color=colours), fmt=" %.1f")
        axes.set(title=job, xticks=[], xmargin=0.2, xlabel="seconds an epoch")
        axes.invert_yaxis()
        axes.spines[["top", "right", "bottom"]].set_visible(False)
        axes.label_outer()
    figure.savefig(path, dpi=100)


def _ratios(sides: dict[str, Runs], limit: float | None) -> dict[str, float]:
    ours, others = sides[OURS], {side: runs for side, runs in sides.items() if OURS not in side}
    ratios = {  # the first epoch is the slowest, so both sides count as many
        f"Training, against {name}": epoch_of(runs) / epoch_of(ours, len(runs[0]["epochs"]))
        for name, runs in others.items()
    }
    if limit:
        ratios["Our training time over the limit"] = epoch_of(ours) / limit
    if limit and FLOAT32 in sides:
        ratios["The same in float32"] = epoch_of(sides[FLOAT32]) / limit
        if PLAIN in sides:
            ratios[f"In float32, against {PLAIN}"] = epoch_of(sides[PLAIN]) / epoch_of(
                sides[FLOAT32]
            )
    if peers := [sides[peer] for peer in _PEERS if peer in sides]:
        fastest = max(_middle(runs, "rows_a_second") for runs in peers)
        leanest = min(_middle(runs, "memory") for runs in peers)
        ratios["Prediction, against the fastest peer"] = _middle(ours, "rows_a_second") / fastest
        ratios["Our memory over the leanest peer's"] = _middle(ours, "memory") / leanest
    return ratios


def _table(header: list[str], rows: list[list[str]]) -> Iterator[str]:
    yield f"\n| {' | '.join(header)} |\n{'|---' * len(header)}|"
    yield from (f"| {' | '.join(row)} |" for row in rows)


def _middle(runs: Runs, key: str) -> float:
    return statistics.median(run[key] for run in runs)


def _median(runs: Runs, key: str, form: str, factor: int = 1) -> str:
    return format(factor * _middle(runs, key), form) if key in runs[0] else ""


def _scores(runs: Runs) -> str:
    best = (f"{100 * max(score for _, score in run['scores']):.1f}" for run in runs)
    return f"{', '.join(best)} ({len(runs[0]['epochs'])})"


def _time_to_goal(runs: Runs) -> str:
    times = [next((at for at, score in run["scores"] if score >= GOAL), None) for run in runs]
    if None in times:
        return f"over {min(run['scores'][-1][0] for run in runs):.0f}"
    return f"{statistics.median(times):.0f}"
