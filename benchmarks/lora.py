"""LoRA and gradient checkpointing beside full fine-tuning, on a sample of SST-2."""

import json
import tempfile
from pathlib import Path

import pandas as pd

from benchmarks.common import dataset, machine, measure, parser_for

_ROWS = {"train": 320, "valid": 32, "test": 200}
_OPTIONS = [{}, {"lora": 8}, {"lora": 8, "gradient_checkpointing": True}]


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("models", nargs="+", metavar="MODEL")
    options = parser.parse_args()
    print(f"{machine()}\n\n| Model | Options | Accuracy | Seconds | GB |\n|---|---|---|---|---|")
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
            for own in _OPTIONS:
                layers = [{"layer": "Pretrained", "model": model, **own}]
                (config := Path(scratch, "model.json")).write_text(
                    json.dumps(keys | {"architecture": layers})
                )
                seconds, memory = measure("train", "--conf", config, "--force")
                metrics = json.loads(Path(scratch, "run", "metrics.json").read_text())
                score = 100 * metrics["test"]["accuracy"]
                print(
                    f"| {model} | {', '.join(own)} | {score:.1f} | {seconds:.0f} | {memory:.1f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
