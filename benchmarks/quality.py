"""Train the default model on each public data set, and report its test scores and time."""

import json
import subprocess
import sys
import tempfile
import time

from benchmarks.common import dataset, machine, parser_for
from learningmachine.datasets.catalog import catalog

CONFIGS = {
    config: name
    for name, entry in catalog().items()
    for config in entry.configs
    if "test" in entry.files
}


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--configs", nargs="+", choices=CONFIGS, default=list(CONFIGS))
    options = parser.parse_args()

    print(f"{machine()}\n\n| Config | Test scores | Seconds |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.configs:
            config = dataset(CONFIGS[name], scratch, options.source) / f"{name}.yaml"
            command = [sys.executable, "-m", "learningmachine", "train", "--conf", str(config)]
            started = time.perf_counter()
            printed = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
            scores = json.loads(printed)["test"].items()
            text = ", ".join(f"{key} {value:.4f}" for key, value in scores if "loss" not in key)
            print(f"| {name} | {text} | {time.perf_counter() - started:.0f} |", flush=True)


if __name__ == "__main__":
    main()
