"""`auto`. How closely it keeps its time is in benchmarks/auto.py."""

import itertools
import json
import logging
import pickle
import signal
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

from learningmachine import LearningMachine, UserError, model_zoo
from learningmachine.api.training import train
from learningmachine.config.loader import load_config
from learningmachine.data.tables.table import Table
from learningmachine.dataset import findings
from learningmachine.dataset.split import VALID, Split, hold_out
from learningmachine.encoders.onnx_backend import OnnxBackend
from learningmachine.events import Started, Stepped
from learningmachine.model.plan import plan_of
from learningmachine.runs.run import RunWriter, Start
from learningmachine.search.auto import encoding, evaluation, pacing, planner, portfolio, trials
from learningmachine.search.auto.clock import Clock
from learningmachine.search.auto.costs import Pace, Scoring
from learningmachine.search.auto.pacing import NEVER, Pacer
from learningmachine.search.auto.search import PortfolioSearch
from learningmachine.search.auto.selection import choose
from learningmachine.search.auto.survey import Survey
from learningmachine.storage.model_folder import megabytes_of
from learningmachine.storage.run_folder import LEADERBOARD
from learningmachine.worker import Worker
from tests.browser import opened
from tests.dataset.test_group_columns import documents
from tests.support import KINDS, SAMPLES, config_for, sample, script, weight_bytes, write
from tests.tiny_models import tiny_model

LINEAR = {"model": {"template": "linear"}}
NETWORK = {"own": "network"}
ENDLESS = 10**6  # seconds, so that no machine is too slow


class InThisProcess:
    """A worker that sees what a test has patched."""

    def call(self, function, is_late=None):
        return pickle.loads(pickle.dumps(function()))


class ClockOfFiles(Clock):
    """It stands still, until a file named `late` appears. Then its time is up."""

    @property
    def spent(self):
        return self.seconds if Path("late").exists() else 0


@pytest.fixture
def search(monkeypatch, forked_followers):
    """Runs a search over some entries, and returns its leaderboard by name."""

    def run(entries, kind="classification", start=None, auto=None, worker=None, **keys):
        monkeypatch.setattr(model_zoo, "PORTFOLIO", write("portfolio.json", entries))
        config = load_config(config_for(kind, auto={"seconds": ENDLESS} | (auto or {}), **keys))
        with Worker(partial(trials.initialize, config.plugins)) as child:
            clock = ClockOfFiles(0, ENDLESS)
            metrics = PortfolioSearch(
                RunWriter(config, start or Start()), clock, worker or child
            ).run()
        assert (
            json.loads(Path("run/metrics.json").read_text())["leaderboard"]
            == metrics["leaderboard"]
        )
        return {entry["name"]: entry for entry in metrics["leaderboard"]}

    return run


def metrics_of(folder="run"):
    return json.loads(Path(folder, "metrics.json").read_text())


def assert_best_yaml_gives_the_winner():
    again = LearningMachine("run/best.yaml").train()
    assert weight_bytes("run-best") == weight_bytes()
    for rows in again.keys() & {"valid", "test"}:
        defined = {name: score for name, score in metrics_of()[rows].items() if score is not None}
        assert {name: again[rows][name] for name in defined} == pytest.approx(defined)


def tuned(**keys):
    layer = {"layer": "Pretrained", "model": str(tiny_model())}
    return {"name": "tuned", "model": {"architecture": [layer]}, "trained_megaflops": 0.01} | keys


def frozen(**keys):
    layer = {"layer": "Pretrained", "model": str(tiny_model()), "freeze": True, "precision": "auto"}
    model = {"architecture": [layer], "training": {"solver": {}}}
    return {"name": "frozen", "model": model, "frozen_megaflops": 0.01} | keys


def top(**keys):
    options = {"freeze": 1, "precision": "auto"}
    return tuned(name="top", encoder=options, frozen_megaflops=0.005, after="frozen") | keys


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_problem_has_a_winner_that_best_yaml_gives_again(kind, search):
    rows = sample(kind)
    data = {"train": write("train.tsv", rows[20:100]), "test": write("test.tsv", rows[:20])}
    board = search([{"own": "linear"}, NETWORK], kind, data=data)
    assert {entry["status"] for entry in board.values()} == {"done"}
    assert [entry["weight"] for entry in board.values()].count(1) == 1
    candidates = [metrics_of(path.parent) for path in Path("run/candidates").glob("*/metrics.json")]
    assert {"test" in metrics for metrics in candidates} == {False}
    assert LearningMachine.load("run").evaluate(data["test"]) == pytest.approx(metrics_of()["test"])
    assert_best_yaml_gives_the_winner()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("facts", [{"english", "limited"}, {"long", "large"}])
def test_each_entry_of_the_portfolio_is_a_config_for_its_task(kind, facts):
    task = load_config(config_for(kind, auto={"seconds": 9}))
    facts = Survey.of(task).facts(task) - {"english", "large"} | facts
    found = list(portfolio.candidates(task, facts, has_gpu=lambda: True))
    for candidate in found:
        plan_of(portfolio.config_of(task, candidate.member))
    assert task.name in [own.name for own in found]
    encoders = [name for own in found for name in own.encoders]
    assert encoders or (kind == "seq2seq" and "english" not in facts)
    assert all(("multilingual" in n or "xlm" in n) != ("english" in facts) for n in encoders)


def test_the_survey_tells_english_from_other_languages():
    rows = sample("regression")
    for text, english in ((rows.review, True), (rows.review.str[::-1], False)):
        data = {"train": write("rows.tsv", rows.assign(review=text))}
        assert Survey.of(load_config(config_for("regression", data=data))).english == english


@pytest.mark.slow
@pytest.mark.parametrize("entry", [NETWORK, "tuned"])
def test_a_candidate_that_the_clock_cuts_short_is_given_again(entry, search, monkeypatch):
    def steps_left(self):  # the machine slows down while the rate falls
        return (20 if self._trainer.step < 10 else 11) - self._trainer.step

    monkeypatch.setattr(Pacer, "_steps_left", steps_left)
    monkeypatch.setattr(pacing, "_STEPS_TO_JUDGE_BY", 1)
    (only,) = search([tuned() if entry == "tuned" else entry], worker=InThisProcess()).values()
    assert only["note"] == "11 steps"
    assert_best_yaml_gives_the_winner()
    if entry == "tuned":
        scheduler = load_config("run/best.yaml").training.scheduler
        assert (scheduler["hold"], scheduler["length"]) == (7, 20)
    monkeypatch.setattr(Pacer, "_steps_left", lambda self: NEVER)
    again = search([tuned() if entry == "tuned" else entry], start=Start(resume=True))
    assert again.keys() == {only["name"], only["name"] + "_again"}


def test_failures_and_skips_are_recorded_and_the_rest_go_on(search, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    huge = {"name": "huge", "model": {"architecture": [{"layer": "NGramBag", "dim": 10**9}]}}
    absent = tuned(name="absent", encoder={"model": "nobody/nothing"})
    board = search([huge, tuned(trained_megaflops=1e12), absent, LINEAR], worker=InThisProcess())
    assert [own["status"] for own in board.values()] == ["done", "failed", "skipped", "skipped"]
    assert "it needs about" in board["tuned"]["note"]
    assert "nobody/nothing cannot be downloaded" in board["absent"]["note"]


def test_without_the_extra_or_the_wish_no_encoder_is_tried(search, monkeypatch):
    assert list(search([LINEAR, tuned()], auto={"pretrained": False})) == ["linear"]
    monkeypatch.setattr(planner, "has_transformers", lambda: False)
    assert "pip install" in search([LINEAR, tuned()], start=Start(force=True))["tuned"]["note"]


@pytest.mark.slow
def test_a_size_is_met_by_compressing(search):
    search([{"own": "linear"}, NETWORK], auto={"megabytes": 0.03})
    assert megabytes_of(Path("run")) <= 0.03
    assert_best_yaml_gives_the_winner()


@pytest.mark.slow
def test_a_model_past_a_limit_teaches_one_within_it(search):
    teacher, student = frozen(name="linear"), NETWORK | {"name": "student", "taught": True}
    data = {"train": SAMPLES / "requests.tsv", "unlabelled": write("more.tsv", "text\nplay it\n")}
    board = search([teacher, student], auto={"megabytes": 0.03}, data=data)
    assert board["linear"]["megabytes"] > 0.03 >= board["student"]["megabytes"]
    assert board["student"]["weight"] == 1
    assert "teacher has answered 361 rows" in Path("run/candidates/student/train.log").read_text()
    # The stored config counts towards the size, so a few bytes can cost one more n-gram.
    again = LearningMachine("run/best.yaml").train()["valid"]
    assert again["accuracy"] == pytest.approx(metrics_of()["valid"]["accuracy"], abs=0.03)
    assert len(weight_bytes("run-best")) == pytest.approx(len(weight_bytes()), rel=0.02)


@pytest.mark.parametrize("limit", [{"rows_per_second": 1e9}, {"megabytes": 0.0001}])
def test_a_limit_that_cannot_be_met_is_named(limit, search, caplog):
    search([LINEAR], auto=limit)
    assert "no model keeps to these limits" in caplog.text


def test_resuming_keeps_what_is_trained_and_refuses_other_rows(search):
    first = search([{"own": "linear"}], rows=200)
    written = Path("run/candidates/nbsvm/model/weights.safetensors").stat().st_mtime_ns
    second = search([{"own": "linear"}, NETWORK], start=Start(resume=True), rows=200)
    assert second["nbsvm"]["score"] == first["nbsvm"]["score"]
    assert Path("run/candidates/nbsvm/model/weights.safetensors").stat().st_mtime_ns == written
    assert_best_yaml_gives_the_winner()
    with pytest.raises(UserError, match="other rows"):
        search([LINEAR], start=Start(resume=True), rows=150)


@pytest.mark.parametrize("moment", ["_train_candidate", "_finish"])
def test_an_earlier_run_stays_until_the_search_has_ended(moment, search, monkeypatch):
    search([LINEAR], rows=100)
    earlier = weight_bytes(), metrics_of()
    for start, method in ((Start(force=True), moment), (Start(resume=True), "_finish")):
        with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
            patched.setattr(PortfolioSearch, method, lambda *_: signal.raise_signal(signal.SIGINT))
            search([LINEAR], start=start, rows=200)
    assert (weight_bytes(), metrics_of()) == earlier
    search([LINEAR], start=Start(resume=True), rows=200)
    assert weight_bytes() != earlier[0]


def test_the_earlier_candidates_are_kept_until_the_search_has_ended(search, monkeypatch):
    search([LINEAR, LINEAR | {"name": "second"}], rows=100)
    earlier = weight_bytes("run/candidates/linear")
    for _ in range(2):  # the second must not take the first one's candidates for the earlier ones
        with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
            patched.setattr(PortfolioSearch, "_finish", Mock(side_effect=KeyboardInterrupt))
            search([LINEAR], start=Start(force=True), rows=200)
        assert weight_bytes("run/candidates/earlier/linear") == earlier
        assert LearningMachine.load("run/candidates/earlier/second")
    search([LINEAR], start=Start(resume=True), rows=200)
    assert weight_bytes("run/candidates/linear") != earlier
    assert {path.name for path in Path("run/candidates").iterdir()} == {
        "linear",
        "leaderboard.json",
    }


def test_a_plain_run_ends_the_search_that_it_replaces(search):
    search([LINEAR])
    LearningMachine(config_for("classification", template="linear")).train(force=True)
    with pytest.raises(UserError, match="no search to resume"):
        search([LINEAR], start=Start(resume=True))


@pytest.mark.parametrize("entry", [LINEAR, NETWORK])
def test_with_no_time_there_is_a_model_and_a_score_of_a_random_sample(
    entry, search, monkeypatch, caplog
):
    write("late", "")
    monkeypatch.setattr(evaluation, "_FEWEST_SECONDS", 0)
    caplog.set_level(logging.INFO)
    rows = sample("classification")
    right = rows.loc[rows.index.repeat(3)].assign(text=lambda table: table.text + " now")
    wrong = right.assign(intent="unheard_of")
    test = write("test.tsv", pd.concat([right, wrong]))  # so its first rows are no fair sample
    data = {"train": SAMPLES / "requests.tsv", "test": test, "monitor": {"more": test}}
    keys = {"data": data, "training": {"report": True}, "worker": InThisProcess()}
    board = search([entry, LINEAR | {"name": "second"}], **keys)
    assert [line["status"] for line in board.values()] == ["done", "skipped"]
    metrics, whole = metrics_of(), LearningMachine.load("run").evaluate(test)
    assert metrics["test_sample"] == metrics["monitor_samples"]["more"] == {"rows": 500, "of": 2400}
    assert "drawn at random from 2,400" in Path("run/report.html").read_text()
    assert metrics["test"]["accuracy"] == pytest.approx(whole["accuracy"], abs=0.06)
    assert "test.tsv: there was time to score a random 500 of its 2,400 rows" in caplog.text


@pytest.mark.parametrize("column", ["doc_id", None])
def test_groups_are_looked_for_once_and_all_candidates_share_a_split(column, search, monkeypatch):
    rows = documents().rename(columns={"label": "intent", "number": "doc_id"})
    data = {"train": write("rows.tsv", rows if column else rows.drop(columns="doc_id"))}
    finding = Mock(wraps=findings.find_group_columns)
    monkeypatch.setattr(findings, "find_group_columns", finding)
    seeds = itertools.count()  # so a candidate that split the rows itself would hold out others
    monkeypatch.setattr(
        "learningmachine.dataset.split.hold_out", lambda *keys: hold_out(*keys[:2], next(seeds))
    )
    keys = {"data": data, "worker": InThisProcess()}
    search([LINEAR, NETWORK], **keys)
    assert finding.call_count == 1
    held_out = Split.load(Path("run")).roles == VALID
    if column:
        assert not set(rows.doc_id[held_out]) & set(rows.doc_id[~held_out])
        assert load_config("run/best.yaml").data.group_columns == [column]
    Path("run/split.safetensors").unlink()
    search([LINEAR, NETWORK], start=Start(resume=True), **keys)
    entries = [path.parent for path in Path("run/cache").rglob("split.safetensors")]
    assert len(entries) == 2
    for folder in (Path("run"), *entries):
        assert ((Split.load(folder).roles == VALID) == held_out).all()


def test_a_sampled_candidate_is_validated_on_the_same_rows_as_the_others(search):
    rows = sample("classification")
    data = {"train": write("train.tsv", rows[60:]), "valid": write("valid.tsv", rows[:150])}
    sampled = {"name": "sampled", "model": {"template": "linear", "training": {"sample": 0.5}}}
    search([sampled, LINEAR], data=data)
    for name in ("sampled", "linear"):
        assert "60 to validate" in Path("run/candidates", name, "train.log").read_text()


@pytest.mark.parametrize("entry", [LINEAR, NETWORK])
def test_the_winner_is_not_scored_on_rows_that_it_has_learnt(entry, search):
    rows = sample("classification")
    train = write("train.tsv", rows[40:])
    test = write("test.tsv", pd.concat([rows[:40].assign(intent="unheard_of"), rows[40:]]))
    search([entry], data={"train": train, "test": test, "monitor": {"again": train}})
    assert metrics_of()["test"]["accuracy"] < 0.5
    assert metrics_of()["test"] == pytest.approx(LearningMachine.load("run").evaluate(test))
    assert "test.tsv: the scores leave out" in Path("run/train.log").read_text()


def test_rows_that_wait_in_the_cache_can_be_sent_by_a_worker(search, monkeypatch):
    monkeypatch.setattr("learningmachine.model.model._ROWS_KEPT_IN_MEMORY", 0)
    board = search([LINEAR, NETWORK], rows=100, worker=InThisProcess())
    assert {entry["status"] for entry in board.values()} == {"done"}


def test_a_sample_keeps_groups_whole():
    def table(numbers):
        return Table("t", ["row", "question"], [numbers, [n // 7 for n in numbers]], numbers)

    tables = [table(list(range(30))), table(list(range(30, 70)))]
    turns = evaluation.random_turns(tables, "question", seed=0).reshape(10, 7)
    assert (turns == turns[:, :1]).all()
    assert sorted(turns[:, 0]) == list(range(10)) != turns[:, 0].tolist()


def test_a_time_too_short_for_anything_still_gives_a_model(cli):
    rows = sample("classification")
    data = {"train": write("train.tsv", rows[40:]), "test": write("test.tsv", rows[:40])}
    config = write("c.json", config_for("classification", data=data))
    status, out, _ = cli("train", "--conf", config, "--auto", "0.001")
    assert status == 0
    assert json.loads(out)["test"]["accuracy"] > 0.7
    assert "test_sample" not in json.loads(out)


def test_a_users_files_are_not_replaced(search, refused):
    mine = write("run/candidates/mine/notes.txt", "mine")
    search([LINEAR])
    assert mine.exists()
    taught = config_for("classification", training={"teacher": {"model": "run/candidates/linear"}})
    assert "own folder" in refused(
        "train", "--conf", write("t.json", taught), "--auto=9", "--force"
    )
    write("other/best.yaml", "mine")
    config = write("c.json", config_for("classification", output="other"))
    assert "best.yaml: a run did not write" in refused("train", "--conf", config, "--auto", 9)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--auto", "0"], "auto.seconds"),
        (["--auto", "9", "--folds", "2"], "do not go together"),
        (["--auto", "9", "--devices", "2"], "one device"),
        (["--auto", "9", "--set", "data.hold_out=false"], "rows to validate on"),
        (["--auto", "9", "--resume"], "no search to resume"),
    ],
)
def test_what_cannot_be_searched(flags, message, refused):
    assert message in refused("train", "--conf", write("c.json", config_for("tagging")), *flags)
    assert not Path("run").exists()


def test_training_stops_while_there_is_time_to_validate_and_to_test(monkeypatch):
    def steps_in(share, whole):
        monkeypatch.setattr(time, "monotonic", lambda: 1.0 + trainer.step)  # a second for each
        trainer = Mock(step=0, batches=Mock(last_step=None), reason_to_end=lambda: None)
        scoring = Scoring(validation_steps=10, later_validations=3, later_seconds=2)
        pacer = Pacer(load_config(config_for("tagging")), (1 + share, 1 + whole), scoring)
        pacer(SimpleNamespace(trainer=trainer))
        pacer(Started())
        while not pacer.changes:
            trainer.step += 1
            pacer(Stepped(1, trainer.step, 1, 1, 0.0, {}, None))
        return pacer.changes["max_steps"]

    assert (steps_in(50, 1000), steps_in(100, 100)) == (38, 51)


@pytest.mark.slow
def test_the_configs_schedule_starts_anew_with_the_steps_that_fit(search, monkeypatch):
    monkeypatch.setattr(Pacer, "_steps_left", lambda self: 9 - self._trainer.step)
    monkeypatch.setattr(pacing, "_STEPS_TO_JUDGE_BY", 2)
    training = {"scheduler": {"name": "WarmupCosine"}, "epochs": 5}
    search([NETWORK], template="dan", training=training, worker=InThisProcess())
    settings = load_config("run/best.yaml").training
    assert (settings.max_steps, settings.scheduler["length"]) == (9, 9)
    assert_best_yaml_gives_the_winner()


@pytest.fixture
def encoded(monkeypatch, tmp_path):
    """The number of pieces in each call of an encoder, which starts with an empty cache."""
    sizes, run = [], OnnxBackend.run

    def counted(self, ids, *others):
        sizes.append(ids.size)
        return run(self, ids, *others)

    monkeypatch.setenv("LEARNINGMACHINE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(OnnxBackend, "run", counted)
    monkeypatch.setattr(trials, "measure_pace", lambda *_: Pace(1e6, 1.5, 6))
    monkeypatch.setattr(Survey, "speed_of", lambda *_: 1e6)
    return sizes


@pytest.mark.slow
def test_a_rung_lets_its_base_go_first_and_reads_no_row_again(search, encoded, monkeypatch):
    turns, run = [], trials.Trial.run

    def noting(self):
        turns.append((self.costs.candidate.name, sum(encoded)))
        return run(self)

    monkeypatch.setattr(trials.Trial, "run", noting)
    board = search(
        [tuned(trained_megaflops=1e12), top(), frozen(), LINEAR], worker=InThisProcess(), rows=100
    )
    assert [name for name, _ in turns] == ["frozen", "top", "linear"]
    assert 0 < turns[1][1] == turns[2][1]
    assert board["tuned"]["status"] == "skipped"


@pytest.mark.slow
def test_an_encoder_that_lost_to_n_grams_is_tuned_last(search):
    entries = [LINEAR, top(), frozen(), {"model": {"template": "nbsvm"}}]
    search(entries, worker=InThisProcess())  # the tiny encoder has random weights
    order = json.loads(Path("run", LEADERBOARD).read_text())["entries"]
    assert list(order) == ["linear", "frozen", "nbsvm", "top"]


def test_a_frozen_pass_that_time_cuts_off_leaves_a_sample(search, encoded, monkeypatch):
    slow_clock = SimpleNamespace(monotonic=lambda: time.monotonic() + ENDLESS * sum(encoded) / 1500)
    monkeypatch.setattr(encoding, "time", slow_clock)
    monkeypatch.setattr(encoding, "_FEWEST_PIECES_AT_ONCE", 1)
    (only,) = search([frozen(least=10)], worker=InThisProcess()).values()
    assert 0.2 < load_config("run/best.yaml").training.sample < 0.9
    assert only["note"].endswith("of the rows")
    assert sum(encoded) < 1500  # so fitting has found its whole sample in the cache
    assert_best_yaml_gives_the_winner()


@pytest.mark.slow
def test_retrieval_is_searched(search, refused):
    pairs = pd.read_csv(SAMPLES / "faq.tsv", sep="\t")
    data = {"train": write("pairs.tsv", pairs[10:]), "test": write("test.tsv", pairs[:10])}
    task = {"problem": "retrieval", "data": data, "inputs": ["question"], "target": "answer"}
    index = tuned(
        name="frozen", encoder={"freeze": True}, frozen_megaflops=0.01, trained_megaflops=0
    )
    board = search([{"model": {"template": "bm25"}}, tuned(after="frozen"), index], **task)
    assert {entry["status"] for entry in board.values()} == {"done"}
    assert "(held out of train)" in Path("run/candidates/tuned/train.log").read_text()
    assert LearningMachine.load("run").evaluate("test.tsv")["mrr"] == metrics_of()["test"]["mrr"]
    assert_best_yaml_gives_the_winner()
    bare = write("c.json", task | {"data": {"candidates": "pairs.tsv"}})
    assert "needs pairs" in refused("train", "--conf", bare, "--auto", 9)


_ENDS = """
import ctypes, os, signal
from learningmachine import Callback, register_callback

@register_callback("{name}")
class Ends(Callback):
    def on_batch(self, run):
        if run.step == 2:
            {code}
"""


def with_callback(name, code):
    """Return the keys with which the config's own network runs some code at its second step."""
    plugin = write("ends.py", _ENDS.format(name=name, code=code))
    return {"plugins": [plugin], "training": {"callbacks": [name], "report": True}}


@pytest.mark.slow
@pytest.mark.parametrize("winner", [LINEAR, {"model": {"template": "dan"}}])
def test_a_candidate_that_hangs_is_killed_at_the_deadline(winner, search):
    # It waits in C and holds the GIL, where no exception could reach it.
    keys = with_callback("Hangs", 'open("late", "w"); ctypes.PyDLL(None).pause()')
    rows = sample("classification")
    data = {"train": write("train.tsv", rows[40:]), "test": write("test.tsv", rows[:40])}
    board = search([winner | {"name": "first"}, NETWORK], data=data, **keys)
    assert board["ngram_bag"]["note"] == "the time ran out before it had ended"
    assert not Path("run/candidates/ngram_bag").exists()
    assert LearningMachine.load("run").evaluate(data["test"]) == pytest.approx(metrics_of()["test"])


_PROBLEM = """
from learningmachine.problems.regression import Regression
from learningmachine.registry import PROBLEMS

@PROBLEMS.register("rating")
class Rating(Regression):
    "Regression under another name."
"""


@pytest.mark.slow
def test_the_problem_of_a_plugin_is_searched(search):
    keys = {"plugins": [write("rating.py", _PROBLEM)], "problem": "rating", "rows": 60}
    board = search([NETWORK], "regression", architecture=[{"layer": "Embedding"}], **keys)
    assert [entry["status"] for entry in board.values()] == ["done"]


@pytest.mark.slow
def test_a_candidate_that_kills_its_process_ends_nothing_else(search):
    keys = with_callback("Dies", "os.kill(os.getpid(), signal.SIGKILL)")
    board = search([LINEAR, NETWORK, {"model": {"template": "dan"}}], rows=60, **keys)
    assert board["dan"]["status"] == "done"
    assert "memory runs out" in board["ngram_bag"]["note"]
    with opened(Path("run/report.html").absolute().as_uri()) as page:
        assert page.get_by_alt_text("Score against").count() == 3


@pytest.mark.slow
def test_ctrl_c_keeps_the_best_so_far():
    keys = with_callback("Interrupts", "os.kill(os.getppid(), signal.SIGINT); signal.pause()")
    auto = {"seconds": ENDLESS, "pretrained": False}
    config = write("c.json", config_for("classification", rows=60, auto=auto, **keys))
    done = script("train.py", "--conf", config, fresh=True)
    assert done.returncode == 130, done.stderr
    assert "with --resume" in done.stderr
    assert [own["name"] for own in metrics_of()["leaderboard"] if own["weight"]]
    assert len(LearningMachine.load("run").predict(sample("classification"))) == 400


@pytest.fixture
def guessing():
    """Makes fits of a regressor whose errors on 400 rows are given."""
    fit = train(load_config(config_for("regression", template="linear", rows=40))).fit
    (chunk,), gold = fit.valid.chunks, {"stars": np.zeros(400)}

    def with_errors(errors):
        answered = chunk._replace(gold=gold, decoded={"stars": errors})
        return replace(fit, valid=SimpleNamespace(chunks=[answered]))

    return with_errors


def test_a_blend_is_kept_only_beyond_noise_and_within_the_limits(guessing):
    one, other = np.random.default_rng(0).normal(size=(2, 400))
    fits = {"a": guessing(one), "twin": guessing(one + other / 10**4), "b": guessing(1.1 * other)}
    assert len(choose({name: fits[name] for name in ("a", "twin")}, {}, lambda _: True)) == 1
    assert "b" in (blend := choose(fits, {}, lambda _: True))
    assert len(blend) == 2
    assert len(choose(fits, {}, lambda weights: len(weights) == 1)) == 1
    assert choose(fits, own := {"a": 1, "b": 0.8}, lambda _: True) == own
    assert "b" in choose(fits, {"a": 1}, lambda _: True)
