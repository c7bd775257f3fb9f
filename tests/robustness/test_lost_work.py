"""No command costs the user a model or a file."""

import json
import os
import resource
import shutil
import signal
import stat
import sys
from pathlib import Path

import pytest

from learningmachine import Callback, LearningMachine
from tests.neuronblocks.projects import SIMPLE, project
from tests.support import (
    HANG_SECONDS,
    ROOT,
    checkpoints,
    config_for,
    history,
    plain_config,
    sample,
    start_training,
    weight_bytes,
    write,
)
from tests.windows import windows_rules

pytestmark = pytest.mark.slow

FROM_A_TABLE = ["train", "--data", "t.tsv", "--target", "intent", "--output", "."]


def files(folder="."):
    found = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path): path.read_bytes() for path in found if path.name != ".lock"}


@pytest.fixture
def run(cli):
    assert cli("train", "--conf", write("c.json", plain_config(rows=16))).status == 0


@pytest.fixture
def table():
    write("t.tsv", sample("classification")[["text", "intent"]][:30])


@pytest.mark.parametrize(
    "command",
    [
        "predict --model run --data few.tsv --out run/model/model.json",
        "predict --model run --data few.tsv --out run/model/new/out.tsv",
        "predict --model run --data few.tsv --out run/checkpoints/step-00000002/checkpoint.json",
        "predict --model run --data few.tsv --out run/checkpoints/out.tsv",
        "predict --model run --data few.tsv --out run/metrics.json",
        "predict --model run --data few.tsv --out run/history.jsonl",
        "predict --model run --data few.tsv --out shortcut.json",
        "predict --model run --data few.tsv --out pipe.tsv",
        "predict --model run --data held.tsv --out alias.tsv",
        "predict --conf c.json --data few.tsv --out c.json",
        "predict --conf c.json --data few.tsv --out held.tsv",
        "init few.tsv --target intent --force --out run/model/model.json",
        "report run --out run/model/report.html",
        "export --model run --out run/model/export",
        "zoo copy dan --out run/model",
        "datasets get sst2 --from . --out run/model",
        "train --conf c.json --force --output run/model",
        "train --conf c.json --folds 2 --output run/model",
        "tune --conf c.json --trials 1 --output run/model",
    ],
)
def test_no_output_replaces_an_input_or_lands_in_a_model(run, refused, command):
    Path("shortcut.json").symlink_to("run/model/vocabularies.json")
    Path("alias.tsv").symlink_to("few.tsv")
    os.mkfifo("pipe.tsv")
    before = files()
    assert "Choose another" in refused(*command.split())
    assert files() == before
    assert Path("pipe.tsv").is_fifo()


def test_a_config_or_a_page_takes_no_place_of_another_kind(run, cli, refused):
    schema = write("learningmachine.schema.json", "mine")
    assert cli("report", "run").status == cli("init", "few.tsv", "--target", "intent").status == 0
    before = files()
    refused("init", "few.tsv", "--target", "intent", "--force", "--out", "held.tsv")
    refused("report", "run", "run", "--out", "run/report.html")
    assert (files(), schema.read_text()) == (before, "mine")


def test_an_export_is_safe_from_its_predictions(run, cli, refused):
    cli("export", "--model", "run", "--out", "ex")
    before = files()
    for name in ("model.json", "export.json"):
        refused("predict", "--model", "ex", "--data", "few.tsv", "--out", f"ex/{name}")
    assert files() == before


def test_a_config_named_as_a_models_description_makes_no_model_folder(cli):
    assert cli("train", "--conf", write("model.json", plain_config(rows=8))).status == 0
    assert cli("predict", "--conf", "model.json", "--data", "few.tsv", "--out", "o.tsv").status == 0


@pytest.mark.parametrize(
    "name",
    [
        "config.yaml",
        "report.html",
        "report.json",
        "metrics.json",
        "history.jsonl",
        "train.log",
        "model/model.json",
        "checkpoints/step-00000007/state.pt",
    ],
)
def test_a_run_replaces_no_file_of_the_user(table, refused, name):
    write(name, "mine")
    before = files()
    for flags in ([], ["--force"]):
        assert f"{Path(name)}: a run did not write this file" in refused(*FROM_A_TABLE, *flags)
    assert files() == before


def test_a_run_replaces_its_own_files_until_the_user_edits_them(table, cli, refused):
    command = [*FROM_A_TABLE, "--force", "--set", "training.epochs=1", "training.tensorboard=true"]
    events = write("tensorboard/events.out.tfevents.1.other", "mine")
    assert cli(*command).status == cli("report", ".").status == cli(*command).status == 0
    assert (events.read_text(), len(list(events.parent.iterdir()))) == ("mine", 2)
    write("config.yaml", edited := Path("config.yaml").read_text() + "# edited\n")
    refused(*command)
    assert cli("train", "--conf", "config.yaml", "--force").status == 0
    assert Path("config.yaml").read_text() == edited


def test_files_that_a_run_does_not_write_stay(cli, refused):
    page = write("run/report.html", "mine")
    for _ in range(2):
        assert cli("train", "--conf", write("c.json", plain_config(rows=8)), "--force").status == 0
    other = write("comparison.html", "mine")
    assert "no report" in refused("report", "run")
    assert "no report" in refused("report", "run", "run")
    assert page.read_text() == other.read_text() == "mine"
    other.unlink()
    assert cli("report", "run", "run").status == cli("report", "run", "run").status == 0


def test_a_run_of_format_1_can_be_replaced(cli):
    shutil.copytree(ROOT / "tests/promises/version_1/resumable", ".", dirs_exist_ok=True)
    assert cli("train", "--conf", "model.json", "--force").status == 0


def results():
    return {name: data for name, data in files("run").items() if Path(name).parts[1] in KEPT}


KEPT = ("model", "checkpoints", "metrics.json", "history.jsonl")


@pytest.mark.parametrize("share_of_the_weights", [0.5, 1.5])
def test_a_forced_run_on_a_full_disk_leaves_the_old_one(share_of_the_weights, cli):
    cli("train", "--conf", config := write("c.json", config_for("classification", rows=100)))
    before, limit = results(), int(len(weight_bytes()) * share_of_the_weights)
    process = start_training(
        *("--conf", config, "--force", "--set", "training.optimizer.lr=0.001"),
        limits={resource.RLIMIT_FSIZE: limit},
    )
    assert "File too large" in process.communicate(timeout=HANG_SECONDS)[1]
    assert results() == before


def test_a_forced_run_that_was_interrupted_is_resumed(run):
    class Interrupter(Callback):
        def on_batch(self, run):
            if run.step == 3:
                signal.raise_signal(signal.SIGINT)

    before, settings = results(), {"rows": 16, "epochs": 3, "seed": 1}
    LearningMachine(plain_config(output="whole", **settings)).train()
    with pytest.raises(KeyboardInterrupt):
        LearningMachine(plain_config(**settings)).train(force=True, callbacks=[Interrupter()])
    assert results() == before
    LearningMachine(plain_config(**settings)).train(resume=True)
    assert (weight_bytes(), len(history())) == (weight_bytes("whole"), 3)
    assert [path.name for path in checkpoints()] == ["step-00000006"]
    assert not list(Path("run").rglob("*.partial"))


def test_whichever_rename_fails_a_whole_model_is_left(run, cli, monkeypatch):
    old, left, config = weight_bytes(), set(), write("d.json", plain_config(rows=16, seed=1))
    shutil.copytree("run", "earlier")

    def failing(rename):
        def renamed(*arguments, **options):
            if not (remaining := countdown.pop()):
                raise OSError(5, "Input/output error")
            countdown.append(remaining - 1)
            return rename(*arguments, **options)

        return lambda *a, **k: renamed(*a, **k) if countdown else rename(*a, **k)

    for name in ("rename", "replace"):
        monkeypatch.setattr(os, name, failing(getattr(os, name)))
    for number in range(0, 200, 2):
        shutil.rmtree("run")
        shutil.copytree("earlier", "run")
        countdown = [number]
        status = cli("train", "--conf", config, "--force").status
        LearningMachine.load("run")
        left.add(weight_bytes())
        if not status and countdown:
            break
    assert left == {old, weight_bytes()} and len(left) == 2


@pytest.mark.parametrize("name", ["run/model/weights.safetensors", "ex/network.onnx"])
def test_a_file_that_lost_its_second_half_is_refused(run, cli, refused, name):
    cli("export", "--model", "run", "--out", "ex")
    size = Path(name).stat().st_size
    os.truncate(name, size // 2)
    os.truncate(name, size)
    assert "checksum" in refused("test", "--model", Path(name).parent, "--data", "few.tsv")


def test_a_replacement_keeps_the_mode(run, cli):
    private = [write("o.tsv", "earlier"), Path("run/model/weights.safetensors")]
    for path in private:
        path.chmod(0o600)
    assert cli("predict", "--model", "run", "--data", "few.tsv", "--out", "o.tsv").status == 0
    assert cli("train", "--conf", "c.json", "--force").status == 0
    assert [stat.S_IMODE(path.stat().st_mode) for path in private] == [0o600, 0o600]


ON_WINDOWS = {
    "train": [
        "train --conf c.json --force --set training.epochs=2 training.tensorboard=true",
        "train --conf c.json --resume --set training.epochs=3 training.report=true",
        "train --conf c.json --force --set training.seed=1 training.checkpoints.keep_last=3",
    ],
    "table": ["train --data t.tsv --target intent --force --set training.epochs=1"],
    "folds": ["train --conf c.json --folds 2 --force"],
    "check": ["check --conf c.json"],
    "predict": [
        f"predict --model run --data few.tsv --out o.{extension}"
        for extension in ("tsv", "csv", "json", "jsonl", "xlsx", "parquet")
    ],
    "report": ["report run", "report run run"],
    "export": ["export --model run --out ex --force"],
    "tune": ["tune --conf c.json --trials 2 --force"],
    "distill": ["distill --teacher run --conf c.json --output student --force"],
    "init": ["init t.tsv --target intent --force"],
    "zoo": ["zoo copy dan"],
    "neuronblocks": [
        "convert --conf configs/conf.json --out ours.yaml --force",
        "train --conf_path configs/conf.json --force True",
        "test --conf_path configs/conf.json",
        "predict --conf_path configs/conf.json",
    ],
}


@pytest.mark.skipif(sys.platform != "linux", reason="the open files are read from /proc")
@pytest.mark.parametrize("commands", ON_WINDOWS.values(), ids=ON_WINDOWS)
def test_every_command_writes_under_the_rules_of_windows(run, table, cli, commands, tmp_path):
    project(*SIMPLE, rows=16)
    for command in commands * 2:  # the second time, there is something to replace
        with windows_rules(tmp_path) as refused:
            result = cli(*command.split())
        assert (result.status, refused) == (0, []), result.err
    assert not list(tmp_path.rglob("*.partial"))


@pytest.mark.skipif(sys.platform != "linux", reason="the open files are read from /proc")
def test_on_windows_a_mistake_in_the_data_is_what_is_reported(refused, tmp_path):
    config = write("c.json", plain_config() | {"target": "absent", "output": "runs/new"})
    with windows_rules(tmp_path):
        assert 'no column "absent"' in refused("train", "--conf", config)
    assert not Path("runs").exists()


def test_a_study_is_not_removed_under_a_worker_between_its_trials(run, cli, refused, monkeypatch):
    from learningmachine.search.tuning import Search

    messages, notes = [], write("run/tune/trial-notes/a.txt", "mine")
    write_best = Search._write_best

    def intruding(search):
        monkeypatch.setattr(Search, "_write_best", write_best)
        messages.append(refused("tune", "--conf", "c.json", "--trials", 1, "--force"))
        return write_best(search)

    monkeypatch.setattr(Search, "_write_best", intruding)
    assert json.loads(cli("tune", "--conf", "c.json", "--trials", 2).out)["trials"]["complete"] == 2
    assert "another worker" in messages[0]
    assert cli("tune", "--conf", "c.json", "--trials", 1, "--force").status == 0
    assert notes.read_text() == "mine"
