"""What `compress` costs in score, and gains in size and speed."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.common import dataset, machine, parser_for
from learningmachine.problems.problem import PredictOptions
from learningmachine.storage.model_folder import load_model, megabytes_of

_ROUNDS = 3


def run(*arguments: object) -> str:
    command = [sys.executable, "-m", "learningmachine", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def compared(name: str, models: dict[str, Path], test: Path) -> None:
    """Print a row for each model. They are loaded, and take turns; the best speed counts."""
    loaded, speeds = {kind: load_model(m) for kind, m in models.items()}, dict.fromkeys(models, 0.0)
    for _ in range(_ROUNDS):
        for kind, model in loaded.items():
            started = time.perf_counter()
            rows = sum(map(len, model.predict(test, model.config.data, PredictOptions())))
            speeds[kind] = max(speeds[kind], rows / (time.perf_counter() - started))
    for kind, folder in models.items():
        score = json.loads(run("test", "--model", folder, "--data", test, "--json"))["accuracy"]
        figures = f"{100 * score:.1f} | {megabytes_of(folder):.1f} | {speeds[kind]:,.0f}"
        print(f"| {name} | {kind} | {figures} |", flush=True)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--megabytes", type=float, default=2)
    options = parser.parse_args()

    print(f"{machine()}\n\n| Set | Model | Accuracy | MB | Rows a second |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        whole, small = Path(scratch, "whole"), Path(scratch, "small")
        shrinking = ["--model", whole, "--out", small, "--force", "--tolerance", 1]
        for name in ("banking77", "sst2"):
            folder = dataset(name, scratch, options.source)
            training = ["train", "--conf", folder / f"{name}.yaml", "--output", whole, "--force"]
            for template in ("default", "linear"):
                run(*training, *["--set", f"template={template}"] * (template != "default"))
                run("compress", *shrinking, "--megabytes", options.megabytes)
                compared(name, {template: whole, "compressed": small}, folder / "test.tsv")


if __name__ == "__main__":
    main()
