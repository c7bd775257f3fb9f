"""`--ask-llm` in `predict`, `serve` and `themes`."""

import io
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from benchmarks.mock_llm import Raw
from learningmachine import LearningMachine
from tests.llm.support import INTENTS, ROWS, config, truth
from tests.support import HANG_SECONDS, ROOT, read_tsv, trained, write

NEW = ROWS[150:][["text"]]


@pytest.fixture(scope="module")
def abstainer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("abstainer")
    data = {
        "train": write(folder / "a.tsv", ROWS[:60]),
        "valid": write(folder / "b.tsv", ROWS[60:150]),
    }
    target = {"column": "intent", "min_precision": 0.85}
    trained("classification", template="linear", data=data, target=target, output=folder / "run")
    return folder / "run"


def predicted(cli, model, *flags):
    result = cli("predict", "--model", model, "--data", write("new.tsv", NEW), *flags)
    assert result.status == 0, result.err
    return read_tsv(io.StringIO(result.out))


def test_only_the_rows_that_are_not_accepted_go_to_the_llm(cli, llm, abstainer):
    mock, alone = llm(), predicted(cli, abstainer)
    both = predicted(cli, abstainer, "--ask-llm", mock.url, "--llm-model", "large")
    sent = alone.accepted.str.lower() == "false"
    assert 0 < sent.sum() < len(sent) and sorted(mock.texts) == sorted(alone.text[sent])
    assert list(both.answered_by) == ["llm" if is_sent else "model" for is_sent in sent]
    assert list(both.prediction[sent]) == list(map(INTENTS.get, alone.text[sent]))
    assert both[~sent][alone.columns].equals(alone[~sent]) and set(both.confidence[sent]) == {""}
    assert mock.requests[0]["model"] == "large"


@pytest.mark.parametrize("reply", [Raw(500), Raw(401, "account 7"), {"label": "PWNED"}], ids=repr)
def test_if_the_llm_fails_a_row_keeps_the_models_answer_and_says_so(cli, llm, abstainer, reply):
    mock = llm(lambda text: reply)
    both = predicted(cli, abstainer, "--ask-llm", mock.url, "--ask-below", 1)
    assert list(both.prediction) == list(predicted(cli, abstainer).prediction)
    assert set(both.answered_by) == {"model"} and all(both.llm_error)
    assert not any("account" in error or "PWNED" in error for error in both.llm_error)
    assert len(mock.texts) < 20 or isinstance(reply, dict)


def test_a_student_and_its_export_ask_as_its_teacher_was_asked(cli, llm):
    mock = llm()
    cli("train", "--conf", config(mock.url, 30, llm={"instructions": "Think of a smart speaker."}))
    assert cli("export", "--model", "run", "--out", "export").status == 0
    taught_by = mock.requests.pop()
    for model in ("run", "export"):
        mock.requests.clear()
        alone = predicted(cli, model)
        assert not mock.requests and "answered_by" not in alone
        predicted(cli, model, "--ask-llm", mock.url)
        assert set(mock.texts) == set(alone.text[alone.confidence.astype(float) < 0.75])
        assert mock.requests[0]["messages"][0] == taught_by["messages"][0]
        assert mock.requests[0]["model"] == "teacher"


def test_copies_share_a_call_and_the_calls_have_a_limit(llm, abstainer):
    mock, texts = llm(), [*NEW.text[:5]] * 2 + [""]
    answers = LearningMachine.load(abstainer).predict(
        texts, ask_llm=mock.url, ask_below=1, max_calls=3
    )
    assert len(mock.texts) == 3 and (answers.answered_by == "llm").sum() == 6
    assert list(answers.llm_error).count("the calls are used up") == 4


def test_flags_that_do_not_fit_are_refused(refused, abstainer, tagger):
    flags = ["predict", "--data", write("new.tsv", NEW), "--model"]
    assert "goes with --ask-llm" in refused(*flags, abstainer, "--ask-below", 0.5)
    assert "no tagging" in refused(*flags, tagger, "--ask-llm", "http://127.0.0.1:1/v1")


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
def test_the_server_answers_others_while_a_row_waits_for_the_llm(cli, llm, abstainer):
    from tests.web.test_server import serving

    asked, released = threading.Event(), threading.Event()

    def reply(text):
        asked.set()
        released.wait(HANG_SECONDS)
        return truth(text)

    mock, alone = llm(reply), predicted(cli, abstainer)
    sure, unsure = (alone.text[alone.accepted.str.lower() == v].iloc[0] for v in ("true", "false"))
    with serving(abstainer, "--ask-llm", mock.url) as server, ThreadPoolExecutor() as threads:
        waiting = threads.submit(server.call, "/predict", {"rows": [{"text": unsure}]})
        assert asked.wait(HANG_SECONDS)
        (row,) = server.call("/predict", {"rows": [{"text": sure}]}).body["rows"]
        assert row["answered_by"] == "model" and not waiting.done()
        released.set()
        (row,) = waiting.result().body["rows"]
    assert (row["answered_by"], row["prediction"], row["confidence"]) == (
        "llm",
        INTENTS[unsure],
        None,
    )


def test_an_llm_names_the_themes_unless_its_name_will_not_do(cli, llm):
    names = iter(["Playing  music", "playing music", "=1+1", "x" * 99, "Weather"])
    mock = llm(lambda text: {"name": next(names)})
    flags = ["themes", write("all.tsv", ROWS[["text"]]), "--model", "ngrams", "--count", 5]
    cli(*flags, "--out", "plain.tsv")
    result = cli(*flags, "--out", "named.tsv", "--page", "page.html", "--ask-llm", mock.url)
    assert "has not named 3 themes" in result.err
    pairs = set(zip(read_tsv("plain.tsv").theme, read_tsv("named.tsv").theme, strict=True))
    assert len(pairs) == 5 and {new for old, new in pairs if new != old} == {
        "Playing music",
        "Weather",
    }


@pytest.mark.parametrize("others", [{}, {"previous_prediction": "older"}])
def test_an_input_that_is_named_like_a_predicted_column_is_what_is_sent(llm, others):
    rows, mock = ROWS[:60].rename(columns={"text": "Prediction"}), llm()
    keys = {"data": {"train": write("a.tsv", rows)}, "inputs": ["Prediction"], "target": "intent"}
    (machine := LearningMachine(keys | {"problem": "classification", "output": "run"})).train()
    machine.predict(rows[:5].assign(**others), ask_llm=mock.url, ask_below=1)
    assert sorted(mock.texts) == sorted(rows.Prediction[:5])


@pytest.mark.skipif(sys.platform != "linux", reason="it sends signals")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_predict_while_the_llm_is_silent(llm, abstainer, number):
    asked, released = threading.Event(), threading.Event()
    mock = llm(lambda text: asked.set() or released.wait(2 * HANG_SECONDS))
    command = [sys.executable, "-m", "learningmachine", "predict", "--model", abstainer]
    command += ["--data", write("new.tsv", NEW), "--out", "out.tsv", "--ask-llm", mock.url]
    variables = os.environ | {"PYTHONPATH": str(ROOT)}
    with subprocess.Popen(command, env=variables, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert asked.wait(HANG_SECONDS)
            process.send_signal(number)
            assert "warning" not in process.communicate(timeout=HANG_SECONDS)[1]
        finally:
            released.set()
    assert process.returncode == 128 + number and not list(Path().glob("*out.tsv*"))
