"""LoRA beside full fine-tuning, for the same steps on a sample of SST-2."""

import json
import tempfile
from pathlib import Path

import pandas as pd

from benchmarks.common import dataset, machine, measure, parser_for

_ROWS = {"train": 480, "valid": 50, "test": 300}


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("models", nargs="+", metavar="MODEL")
    options = parser.parse_args()
    print(f"{machine()}\n\n| Model | `lora` | Accuracy | Seconds | GB |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        folder, data = dataset("sst2", scratch, options.source), {}
        for name, count in _ROWS.items():
            rows = pd.read_csv(folder / f"{name}.tsv", sep="\t").sample(count, random_state=0)
            rows.to_csv(path := Path(scratch, f"{name}.csv"), index=False)
            data[name] = str(path)
        training = {"epochs": 1, "batch_size": 16, "checkpoints": {"every_epochs": None}}
        keys = {"problem": "classification", "data": data, "training": training, "output": "run"}
        keys |= {"inputs": [rows.columns[0]], "target": rows.columns[1]}
        for model in options.models:
            for rank in (None, 8):
                layers = [{"layer": "Pretrained", "model": model, "lora": rank}]
                (config := Path(scratch, "model.json")).write_text(
                    json.dumps(keys | {"architecture": layers})
                )
                seconds, memory = measure("train", "--conf", config, "--force")
                metrics = json.loads(Path(scratch, "run", "metrics.json").read_text())
                score = 100 * metrics["test"]["accuracy"]
                print(
                    f"| {model} | {rank or ''} | {score:.1f} | {seconds:.0f} | {memory:.1f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
