"""Training in the app: its results beside the commands', Stop, and the true state of each run."""

import io
import time
import zipfile
from pathlib import Path

import pytest

from learningmachine import LearningMachine
from tests.app.client import CONFIG, ENDLESS, HOME, app, write_rows
from tests.support import read_tsv, start_training, weight_bytes, write

pytestmark = pytest.mark.slow


def test_it_makes_what_the_commands_make(cli):
    texts = write_rows().text[:9].tolist()
    with app() as server:
        proposed = server.result("propose", table="rows.tsv", target="intent")
        name = server.result("save", name=proposed["name"], text=proposed["text"])
        run = server.result("train", name=name)
        predicted = server.result("predict", run=run, table="rows.tsv", extension="tsv")
        exported = server.result("export", run=run, kind="model")
        table, archive = (server.download(name) for name in (predicted["name"], exported))
        described = server.runs()[run]

    assert cli("init", HOME / "rows.tsv", "--target", "intent", "--out", HOME / "b.yaml")[0] == 0
    keys = [
        [line for line in (HOME / file).read_text().splitlines() if not line.startswith("#")]
        for file in (name, "b.yaml")
    ]
    assert keys[0] == keys[1]
    assert cli("train", "--conf", HOME / name, "--output", "run").status == 0
    assert weight_bytes(HOME / run) == weight_bytes("run")
    assert cli("predict", "--model", "run", "--data", HOME / "rows.tsv", "--out", "a.tsv")[0] == 0
    assert table == Path("a.tsv").read_bytes()
    zipfile.ZipFile(io.BytesIO(archive)).extractall("unpacked")
    answers = LearningMachine.load("unpacked").predict(texts)
    assert list(answers.prediction) == list(read_tsv("a.tsv").prediction[:9])
    assert (described["state"], described["metric"]) == ("finished", "accuracy")


def test_stop_keeps_the_best_model_of_a_search(cli):
    write_rows()
    write(HOME / "a.yaml", ENDLESS + "auto: {seconds: 1000000, pretrained: false}")
    with app() as server:
        job = server.follow(server.start("train", name="a.yaml"), until="best")
        assert server.runs()["runs/a"]["state"] == "running"
        assert server.call("/api/tasks/train", {"name": "a.yaml"}).status == 409
        server.stop(job)
        job = server.follow(job)
        run = server.runs()[job["result"]]
    assert run["state"] == "finished" and run["score"] == pytest.approx(job["best"])
    assert (HOME / "runs/a/report.html").exists()


def test_states_are_true_after_a_crash_and_a_restart():
    write_rows()
    write(HOME / "endless.yaml", ENDLESS)
    write(HOME / "wrong.yaml", CONFIG.replace("intent", "absent"))
    with app() as server:
        assert '"absent"' in (why := server.error("train", name="wrong.yaml"))
        server.follow(server.start("train", name="endless.yaml"), until="best")
        while not list(HOME.glob("runs/endless/checkpoints/step-*")):
            time.sleep(0.05)
    with app() as server:
        while (runs := server.runs())["runs/endless"]["state"] == "running":
            time.sleep(0.05)  # its worker ends a moment after the app
        assert (runs["runs/wrong"]["state"], runs["runs/wrong"]["why"]) == ("failed", why)
        assert runs["runs/endless"]["state"] == "interrupted"
        assert runs["runs/endless"]["can_resume"] and runs["runs/endless"]["has_model"]
        job = server.start("train", name="endless.yaml", resume=True)
        server.stop(server.follow(job, until="can_stop_well"))
        run = server.follow(job)["result"]
        assert server.runs()[run]["state"] == "finished"


def test_the_run_of_a_command_shows_as_running():
    write_rows()
    with app() as server, start_training("--conf", write(HOME / "a.yaml", ENDLESS)) as process:
        try:
            while not server.runs().get("runs/a", {}).get("has_model"):
                assert process.poll() is None
                time.sleep(0.05)
            assert server.runs()["runs/a"]["state"] == "running"
        finally:
            process.kill()
        process.wait()
        assert server.runs()["runs/a"]["state"] == "interrupted"


def test_a_search_that_was_killed_can_go_on():
    write_rows()
    write(HOME / "a.yaml", ENDLESS + "auto: {seconds: 1000000, pretrained: false}")
    with app() as server:
        server.follow(server.start("train", name="a.yaml"), until="best")
        server.end()
    with app() as server:
        run = server.runs()["runs/a"]
        assert (run["state"], run["has_model"], run["can_resume"]) == ("interrupted", True, True)
        job = server.follow(server.start("train", name=run["config"], resume=True), until="best")
        server.stop(job)
        server.follow(job)
        assert server.runs()["runs/a"]["state"] == "finished"
