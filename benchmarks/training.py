"""Time the reference jobs beside plain PyTorch. Run it on an idle machine."""

import logging
import statistics
import tempfile
import time
from typing import Any

from benchmarks import baseline
from benchmarks.common import alone, dataset, machine, parser_for
from benchmarks.jobs import DATASETS, config_of
from learningmachine import Callback, LearningMachine


class Stopwatch(Callback):
    """Adds up the time of the steps, and leaves out that of validation."""

    def __init__(self) -> None:
        self.seconds, self._since = 0.0, 0.0

    def on_start(self, run: Any) -> None:
        self._since = time.perf_counter()

    on_validation = on_start

    def on_batch(self, run: Any) -> None:
        self.seconds += time.perf_counter() - self._since
        self.on_start(run)


def train(job: str, keys: dict[str, Any]) -> tuple[float, float]:
    """Seconds per epoch, streaming metrics and checkpoints included, and the best valid score."""
    logging.basicConfig(handlers=[logging.NullHandler()])
    with tempfile.TemporaryDirectory() as folder:
        metrics = LearningMachine(keys | {"output": folder}).train(callbacks=[watch := Stopwatch()])
    return watch.seconds / keys["training"]["epochs"], next(iter(metrics["valid"].values()))


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--jobs", nargs="+", choices=DATASETS, default=list(DATASETS))
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--seeds", type=int, default=3, help="runs of ours")
    parser.add_argument("--baseline-seeds", type=int, default=1, help="runs of the baseline")
    options = parser.parse_args()

    print(f"{machine()}; {options.epochs} epochs\n")
    print("| Job | Baseline, s/epoch | Ours | Ratio | Baseline's score | Ours | Our peak GB |")
    print("|---|---|---|---|---|---|---|")
    ratios = []
    with tempfile.TemporaryDirectory() as scratch:
        for job in options.jobs:
            folder = dataset(DATASETS[job], scratch, options.source)
            sides = [
                [alone(run, job, config_of(job, folder, options.epochs, s)) for s in range(seeds)]
                for run, seeds in ((baseline.train, options.baseline_seeds), (train, options.seeds))
            ]
            theirs, ours = (statistics.median(run[0][0] for run in runs) for runs in sides)
            scores = (", ".join(f"{100 * run[0][1]:.1f}" for run in runs) for runs in sides)
            ratios.append(theirs / ours)
            print(
                f"| {job} | {theirs:.1f} | {ours:.1f} | {ratios[-1]:.1f} | {' | '.join(scores)}"
                f" | {max(peak for _, peak in sides[1]):.2f} |",
                flush=True,
            )
    print(f"\nGeometric mean of the ratios: {statistics.geometric_mean(ratios):.1f}")


if __name__ == "__main__":
    main()
