"""Run each job on us and on the others, in turn. It needs Linux, and an idle machine."""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.common import machine, parser_for
from benchmarks.speed.jobs import JOBS, REFERENCE_JOBS, matmul_rate, operations, write_tables
from benchmarks.speed.running import FLOAT32, OURS, PLAIN, SIDES, python_for, run
from benchmarks.speed.starting import starting_times
from benchmarks.speed.tables import draw, tables

_EPOCHS = {"fine-tuning": 1, "mrc": 2}
_RIVALS = {"fine-tuning": ["Trainer", "Trainer, tuned"], "mrc": [PLAIN], "seq2seq": [PLAIN]}
_REFERENCE_RIVALS = [FLOAT32, PLAIN, "Ludwig", "Flair"]


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--against", nargs="*", choices=SIDES, default=list(SIDES))
    parser.add_argument("--epochs", type=int, default=6, help="of us and plain PyTorch")
    parser.add_argument("--peer-epochs", type=int, default=2, help="of the other sides")
    parser.add_argument("--seeds", type=int, default=2, help="runs of ours")
    parser.add_argument("--rival-seeds", type=int, default=1, help="runs of each other side")
    parser.add_argument("--environments", type=Path, default=Path("build", "peers"))
    parser.add_argument("--chart", type=Path, help="an image to draw")
    options = parser.parse_args()

    results: dict[str, Any] = {"machine": machine(), "runs": {}, "limits": {}}
    with tempfile.TemporaryDirectory() as scratch:
        for job in options.jobs:
            folder, runs = write_tables(job, scratch, options.source), {}
            rivals = [n for n in _RIVALS.get(job, _REFERENCE_RIVALS) if n in options.against]
            # Our runs stand among the others', since a shared machine's speed drifts.
            turns = [(seed / options.seeds, OURS, seed) for seed in range(options.seeds)]
            others = [(name, seed) for seed in range(options.rival_seeds) for name in rivals]
            turns += [(place / len(others), *other) for place, other in enumerate(others)]
            for _, name, seed in sorted(turns):
                usual = options.epochs if name in (OURS, PLAIN) else options.peer_epochs
                race = {"job": job, "tables": str(folder), "epochs": _EPOCHS.get(job, usual)}
                python = python_for(SIDES[name], options.environments.absolute())
                runs.setdefault(name, []).append(run(SIDES[name], python, seed=seed, **race))
                print(json.dumps([job, name, runs[name][-1]]), file=sys.stderr)
            results["runs"][job] = runs
            if job in REFERENCE_JOBS:
                results["limits"][job] = operations(job, folder) / matmul_rate()
    results["starts"] = starting_times()
    print(*tables(results), sep="\n")
    if options.chart:
        draw(results, options.chart)


if __name__ == "__main__":
    main()
