"""NeuronBlocks' own configs, on some rows of their data or on stand-ins."""

import json
import random
from pathlib import Path

import pytest

from tests.neuronblocks.projects import predicted
from tests.support import ROOT, write

pytestmark = pytest.mark.slow

SAMPLES = ROOT.parent / "shared" / "neuronblocks" / "samples"
ABSENT = pytest.mark.skip(reason="NeuronBlocks' sample files are not in ../shared/neuronblocks")
CONFIGS = sorted(SAMPLES.glob("model_zoo/**/*.json")) or [pytest.param(Path("none"), marks=ABSENT)]
WORDS = ["the", "of", "owl", "fox", "rain", "wall"]
ROWS = 24


def stand_in(inputs, path):
    draw, kind = random.Random(path), inputs["dataset_type"]

    def cell(column, row):
        if column not in inputs["target"]:
            return " ".join(draw.choices(WORDS, k=4))
        return "O B-city I-city O" if kind == "sequence_tagging" else str(row % 2)

    columns = sorted(inputs["file_header"], key=inputs["file_header"].get)
    rows = [[cell(column, row) for column in columns] for row in range(ROWS)]
    return ["\t".join(row) for row in [columns] * inputs.get("file_with_col_header", False) + rows]


def provide_files(config):
    for key, path in config["inputs"]["data_paths"].items():
        if key == "pre_trained_emb":
            dim = config["architecture"][0]["conf"]["word"]["dim"]
            lines = [word + " 0.1" * dim for word in [*WORDS, "的"]]
        elif (SAMPLES / path).exists():
            lines = (SAMPLES / path).read_text(encoding="utf-8").rstrip().split("\n")
            lines = lines[:: len(lines) // ROWS][:ROWS]
        else:
            lines = stand_in(config["inputs"], path)
        write(path, "\n".join(lines) + "\n")


@pytest.mark.parametrize("path", CONFIGS, ids=lambda path: path.stem.removeprefix("conf_"))
def test_a_sample_converts_trains_tests_and_predicts(cli, path):
    config = json.loads(path.read_bytes())
    provide_files(config)
    assert 15 < len(cli("convert", "--conf", path).out.splitlines()) < 60
    # One config flattens a grid of 200 by 200, which takes gigabytes.
    branches = config["training_params"].get("fixed_lengths", {})
    shorter = [f"--set=inputs.{name}.max_length=20" for name in branches]
    outputs = config["outputs"]
    for script in ("train", "test", "predict"):
        result = cli(script, "--conf_path", path, "--max_epoch=1", *shorter)
        assert result.status == 0, result.err
        out = Path(outputs["save_base_dir"], outputs["predict_output_name"])
        rows = predicted(out)[config["inputs"].get("file_with_col_header", False) :]
        assert len(rows) == ROWS
        assert all(row[-1] for row in rows)
        out.unlink()
