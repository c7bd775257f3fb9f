"""The time of training steps on an idle machine and beside busy processes, by how threads wait.

Each side is a process of its own. They take turns, so that a drifting host hits all alike.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack

SIDES = {
    "ours": {},
    "OpenMP's default": {"GOMP_SPINCOUNT": "300000"},
    "passive": {"OMP_WAIT_POLICY": "PASSIVE"},
    "one thread": {"OMP_NUM_THREADS": "1"},
}
JOBS = {"banking77": 32, "conll2003": 8}  # the steps of a turn
TURNS = 9


def take_turns(config: str, steps: int, output: str) -> None:
    """Train, and for each line on stdin print the seconds of so many steps."""
    from learningmachine import Callback
    from learningmachine.api.training import train
    from learningmachine.config.loader import load_config

    class Turns(Callback):
        began = 0.0

        def on_batch(self, run):
            if run.step % steps == 0:
                print(time.perf_counter() - self.began, flush=True)
                if not sys.stdin.readline():
                    os._exit(0)
                self.began = time.perf_counter()

    changes = ["training.validate_every_steps=1000000", "training.checkpoints={every_epochs: null}"]
    changes += [f"output={output}", "data.test=null", "data.valid=null", "training.epochs=1000"]
    train(load_config(config, changes), callbacks=[Turns()])


def main() -> None:
    from benchmarks.common import dataset, machine, parser_for

    source = parser_for(__doc__).parse_args().source
    plain = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    print(f"{machine()}; times over that of one thread\n")
    print(f"| Job | Busy processes | {' | '.join(SIDES)} |\n{'|---' * (2 + len(SIDES))}|")
    for name, steps in JOBS.items():
        with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:

            def start(*arguments, **options):
                process = stack.enter_context(
                    subprocess.Popen([sys.executable, *arguments], **options)
                )
                stack.callback(process.kill)
                return process

            config = dataset(name, scratch, source) / f"{name}.yaml"
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
            sides = [
                start(
                    "-m",
                    __spec__.name,
                    config,
                    str(steps),
                    f"{scratch}/{n}",
                    env=plain | own,
                    **pipes,
                )
                for n, own in enumerate(SIDES.values())
            ]
            for side in sides:
                side.stdout.readline()
            for busy in (0, os.cpu_count()):
                for _ in range(busy):
                    start("-c", "while True: pass")
                turns = [
                    [side.stdin.write(b"\n") and float(side.stdout.readline()) for side in sides]
                    for _ in range(TURNS)
                ]
                ratios = (statistics.median(t[n] / t[-1] for t in turns) for n in range(len(sides)))
                print(f"| {name} | {busy} | {' | '.join(f'{r:.2f}' for r in ratios)} |", flush=True)


if __name__ == "__main__":
    if sys.argv[3:]:
        take_turns(sys.argv[1], int(sys.argv[2]), sys.argv[3])
    else:
        main()
