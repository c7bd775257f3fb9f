"""`export --format mlflow`."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import suppress
from pathlib import Path

import mlflow
import pandas as pd
import pytest

from tests.shipping.support import MODELS, assert_as_predict, provide, recipe
from tests.support import HANG_SECONDS, KINDS, ROOT, sample, write

pytestmark = pytest.mark.slow
EXPORT = recipe("MLflow", "sh").split()[1:]


@pytest.fixture(autouse=True)
def own_paths(monkeypatch):
    """MLflow puts a model's code first on the path, where later tests must not find it."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{Path('mlflow.db').absolute()}")


@pytest.mark.parametrize("name", MODELS)
def test_mlflow_gives_the_answers_of_predict(cli, models, rows, name):
    provide(models[name], rows)
    assert cli(*EXPORT).status == 0
    model = mlflow.pyfunc.load_model("for-mlflow")
    answers = model.predict(rows[["text"]])
    assert_as_predict(answers, models[name], rows)
    assert model.metadata.signature.inputs.input_names() == ["text"]
    assert model.metadata.signature.outputs.input_names() == list(answers.columns)
    needs = Path("for-mlflow/requirements.txt").read_text().split()
    assert all("==" in line and "+" not in line and "learningmachine" not in line for line in needs)
    assert any(line.startswith("torch") for line in needs) == (name not in ("linear", "default"))
    if name == "default":
        exec(recipe("MLflow"), names := {})
        assert list(names["answers"]) == [
            "prediction",
            "confidence",
            "prediction_2",
            "confidence_2",
        ]


@pytest.mark.parametrize("kind", KINDS)
def test_every_problem_has_a_signature(cli, kind):
    cli(
        "export",
        "--model",
        ROOT / "tests/promises/version_3" / kind,
        "--out",
        "m",
        "--format",
        "mlflow",
    )
    model = mlflow.pyfunc.load_model("m")
    answers = model.predict(sample(kind)[:5][model.metadata.signature.inputs.input_names()])
    assert model.metadata.signature.outputs.input_names() == list(answers.columns)


def test_only_an_unchanged_export_is_replaced(cli, refused, models, rows):
    provide(models["linear"], rows)
    cli(*EXPORT)
    assert "--force" in refused(*EXPORT)
    assert cli(*EXPORT, "--force").status == 0
    write("for-mlflow/code/notes.txt", "mine")
    assert "other files" in refused(*EXPORT, "--force")
    assert "other files" in refused(*EXPORT, "--force", "--out", models["default"])


@pytest.mark.shipping
@pytest.mark.parametrize("name", ["default", "encoder"])
def test_it_is_served_with_only_its_own_requirements(cli, models, rows, name):
    provide(models[name], rows)
    if name == "encoder":  # an export, so that no torch must be installed
        cli("export", "--model", "runs/model", "--out", "export")
    assert cli(*EXPORT, *(["--model", "export"] if name == "encoder" else [])).status == 0
    uv, programs = Path(sys.executable).with_name("uv"), Path("env/bin").absolute()
    subprocess.run([uv, "venv", "-q", "--python", sys.executable, "env"], check=True)
    install = [uv, "pip", "install", "-q", "--python", programs / "python"]
    subprocess.run([*install, "-r", "for-mlflow/requirements.txt"], check=True)
    variables = os.environ | {"PATH": f"{programs}:{os.environ['PATH']}", "PYTHONPATH": ""}
    command = [programs / "mlflow", "models"]
    docker = ["generate-dockerfile", "-m", "for-mlflow", "-d", "image"]
    subprocess.run([*command, *docker], env=variables, check=True)
    assert "ENTRYPOINT" in Path("image/Dockerfile").read_text()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command += ["serve", "-m", "for-mlflow", "--env-manager", "local", "-p", str(port)]
    body = json.dumps({"dataframe_records": [{"text": text} for text in rows.text]}).encode()
    headers, answers = {"Content-Type": "application/json"}, None
    request = urllib.request.Request(f"http://127.0.0.1:{port}/invocations", body, headers)
    with subprocess.Popen(command, env=variables, start_new_session=True) as server:
        try:
            for _ in range(HANG_SECONDS):
                assert server.poll() is None
                with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(1)
            answers = pd.DataFrame(json.load(urllib.request.urlopen(request))["predictions"])
        finally:
            os.killpg(server.pid, signal.SIGKILL)
    assert_as_predict(answers, models[name], rows)


def test_side_columns_may_be_whole_numbers(cli):
    stored = ROOT / "tests/promises/version_4/side_columns"
    cli("export", "--model", stored, "--out", "m", "--format", "mlflow")
    model = mlflow.pyfunc.load_model("m")
    row = {
        spec.name: [3 if "Any" in str(spec) else "fine"] for spec in model.metadata.signature.inputs
    }
    numbers = [name for name, cells in row.items() if cells == [3]]
    assert numbers
    ours = model.get_raw_model().predict(pd.DataFrame(row))
    for kind in ("int64", "int32", "Int64"):
        answers = model.predict(pd.DataFrame(row).astype(dict.fromkeys(numbers, kind)))
        assert answers.equals(ours[answers.columns])
    inputs = model.get_raw_model()._config.inputs.values()
    floats = {cfg.column: [2.5] for cfg in inputs if cfg.type == "number"}
    answers = model.predict(mixed := pd.DataFrame(row | floats))
    assert floats and answers.equals(model.get_raw_model().predict(mixed)[answers.columns])


def test_the_users_own_project_stays_out(cli, models, rows):
    provide(models["linear"], rows)
    names = [write(name, "# private\n") for name in ("uv.lock", "pyproject.toml")]
    assert cli(*EXPORT).status == 0 and "MLFLOW_UV_AUTO_DETECT" not in os.environ
    assert not any(Path("for-mlflow", Path(name).name).exists() for name in names)
    assert Path("for-mlflow/code/learningmachine/mlflow_loader.py").exists()
