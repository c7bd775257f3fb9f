"""`label`, through its routes."""

import json
import resource
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from learningmachine.config.loader import load_config
from learningmachine.config.sections import DataSection
from learningmachine.data.formats.sheet import Wanted
from learningmachine.data.tables.reader import read_tables
from learningmachine.inspection.text_column import find_text_column
from learningmachine.labelling.active_learning import (
    ActiveLearner,
    Request,
    in_order_of_asking,
    with_first_examples,
)
from learningmachine.labelling.learner import Guesses
from tests.labelling.labeller import labelling, logged
from tests.support import config_for, read_tsv, sample, stored_fixture, write
from tests.tiny_models import tiny_model
from tests.web.test_server import wait_for

pytestmark = pytest.mark.slow

ROWS = sample("classification")
TRUTH = dict(zip(ROWS.text, ROWS.intent, strict=True))
LABELS = ("--labels", ",".join(sorted(set(ROWS.intent))))
LOG = Path("texts.tag.answers.jsonl")


def truly(text):
    return [TRUTH[text]]


@pytest.fixture(autouse=True)
def texts(in_scratch_folder):
    return write("texts.tsv", ROWS[["text"]].assign(id=ROWS.index))


def test_it_suggests_scores_on_rows_that_it_never_learns_and_ends_with_a_command(cli, texts):
    before = texts.read_bytes()
    with labelling(*LABELS) as server:
        server.answer(truly, 40)
        server.learnt()
        rows = server.answer(truly, 44)[1:]
        assert all(row["is_random"] == (not row["suggestions"]) for row in rows)
        assert np.mean([row["guess"] == truly(row["text"]) for row in rows if row["guess"]]) > 0.5
        progress = server.learnt()
        assert "on 12 random texts" in progress["score"] and progress["chart"]
        command = server.end()
    assert texts.read_bytes() == before
    out, tests = read_tsv("texts.tag.tsv"), read_tsv("texts.tag.test.tsv")
    assert len(out) == 84 and (out.tag == ROWS.intent[out.id.astype(int)].to_numpy()).all()
    assert set(tests.text) == {own["text"] for own in logged() if own["random"]}
    trained = cli(*shlex.split(command)[1:], "training.epochs=1")
    assert "65 rows to train on, 7 to validate (held out of train), 12 to test" in trained.err


def test_wrong_answers_on_the_random_rows_show_in_the_score_alone():
    with labelling(*LABELS) as server:
        server.act("add", label="trap")
        for _ in range(77):
            row = server.view()["row"]
            server.act(
                "answer",
                key=row["key"],
                answer=["trap"] if row["is_random"] else truly(row["text"]),
            )
        assert "accuracy is 0%" in server.learnt()["score"]


def test_few_shot_suggests_from_the_names_alone():
    model = ("--set", f"architecture.vector.model={tiny_model()}")
    with labelling(*LABELS, model=model) as server:
        server.learnt()
        assert len(server.view()["row"]["suggestions"]) == 5
        server.answer(truly, 30)
        assert "template=few_shot data.unlabelled=texts.tsv" in server.end()


def active_learner(kind, *models):
    keys = {"data": {}, "inputs": ["text"], "problem": "classification", "target": "label"}
    changes = ([f"architecture.vector.model={model}"] for model in models)
    configs = [load_config(keys | {"template": "few_shot"}, change) for change in changes]
    return ActiveLearner([*configs, load_config(keys | {"template": "linear"})], kind)


@pytest.mark.parametrize("kind", ["classes", "labels"])
def test_a_refit_neither_loads_the_encoder_nor_encodes_a_known_text(kind, monkeypatch):
    learner, labels = active_learner(kind, tiny_model()), [*sorted(set(ROWS.intent)), "7"]
    answered = [(text, truly(text)) for text in list(TRUTH)[::10]]
    pool = {text: text for text in TRUTH if text not in dict(answered)}
    first = learner.reply_to(Request(labels, [], answered, [], pool))
    monkeypatch.setattr("learningmachine.network.frozen_layers.published_weights", None)
    monkeypatch.setattr("learningmachine.encoders.encoder.Encoder._pooled", None)
    assert learner.reply_to(Request(labels, [], answered, [], pool)) == first
    answered.append((pool.pop(first.queue[0]), ["7"]))
    second = learner.reply_to(Request(labels, [], answered, [], pool))
    assert second.guesses.keys() == pool.keys() and not first.note + second.note


def test_an_encoder_that_cannot_be_loaded_gives_way_to_the_linear_model():
    request = Request(["a", "b"], [], [("sun", ["a"]), ("fog", ["b"])], [], {"key": "fog here"})
    reply = active_learner("classes", "./missing").reply_to(request)
    assert "by words alone" in reply.note and reply.guesses["key"][0] == ["b"]


def test_doubtful_rows_come_first_but_not_twice_alike():
    features = sparse.csr_array(np.eye(3)[[0, 0, 1, 2]])
    assert in_order_of_asking(Guesses([], [], np.array([0.9, 0.8, 0.1, 0.5]), features)) == [
        0,
        3,
        2,
        1,
    ]


def test_answers_follow_their_rows_through_a_kill_a_torn_line_and_another_table():
    with labelling(*LABELS) as server:
        asked = [row["text"] for row in server.answer(truly, 9)]
        server.kill()
    LOG.write_bytes(LOG.read_bytes() + b'{"id": "torn", "do": "ans')
    twins = pd.DataFrame({"text": [f" {asked[0].upper()}", "a new one"]})
    write("texts.tsv", pd.concat([ROWS[ROWS.text != asked[1]][["text"]][::-1], twins]))
    with labelling() as server:
        assert "9 answers" in server.call("/progress").body["count"]
        later = server.answer(lambda text: ["music"], 3)
        assert not {row["text"].lower().strip() for row in later} & set(asked)
        server.end()
    out = read_tsv("texts.tag.tsv")
    assert len(logged()) == 12 and len(out) == 13
    assert dict(zip(out.text, out.tag, strict=True)).items() >= {(t, TRUTH[t]) for t in asked}


def test_two_tabs_a_repeated_request_and_a_second_command(refused):
    with labelling(*LABELS) as server:
        one, other = server.view("a")["row"], server.view("b")["row"]
        assert one["key"] != other["key"] and server.view("a")["row"] == one
        action = {"key": one["key"], "answer": ["music"], "id": "once"}
        assert [server.act("answer", **action).status for _ in range(2)] == [200, 200]
        assert server.act("answer", "b", key=one["key"], answer=["weather"]).status == 409
        assert server.act("answer", "b", key=other["key"], answer=["weather"]).status == 200
        assert server.act("undo", "a").body["row"]["key"] == one["key"]
        assert [row["key"] for row in server.call("/history").body] == [other["key"]]
        assert "another `label`" in refused("label", "texts.tsv", "--target", "TAG", "--port", 0)
    assert len(logged()) == 2


def test_a_failed_save_is_refused_and_changes_nothing():
    write("texts.tsv", pd.DataFrame({"text": ["long " * 190_000]}))
    with labelling("--labels", "a,b", limits={resource.RLIMIT_FSIZE: 900_000}) as server:
        row = server.view()["row"]
        failed = server.act("answer", key=row["key"], answer=["a"])
        assert failed.status == 507 and "Not saved" in failed.body["detail"]
        assert server.view()["row"] == row
        assert server.act("add", label="c").status == 200
    assert [own["label"] for own in logged("add")] == ["a", "b", "c"] and not logged()


def test_renaming_and_merging_reach_the_tables_own_labels_and_can_be_undone():
    write("texts.tsv", "text\ttag\none\tBug\ntwo\tbug \nthree\tidea\nfour\t\nfive\t\n")
    with labelling("--labels", "wish") as server:
        server.answer(lambda text: ["wish"])
        assert server.act("rename", label="wish", to="IDEA").body["labels"] == [
            ["Bug", 2],
            ["idea", 2],
        ]
        assert server.act("answer", key=server.view()["row"]["key"], answer=["wish"]).status == 409
        assert len(server.act("undo").body["labels"]) == 3
        server.act("rename", label="bug", to="=fault")
        server.act("rename", label="idea", to="wish")
        server.end()
    with labelling("--labels", "wish", "--out", "out.csv") as server:
        server.end()
    assert list(pd.read_csv("out.csv").tag) == ["'=fault", "'=fault", "wish", "wish"]
    with labelling("--out", "out.csv", "--raw") as server:
        server.end()
    assert pd.read_csv("out.csv").tag[0] == "=fault"


def test_search_skip_and_several_labels(cli):
    with labelling("--multi-label", *LABELS) as server:
        found = server.view(more="&search=OSLO+rain")
        assert (
            0 < found["matches"] < 20
            and "rain" in found["row"]["text"]
            and "oslo" in found["row"]["text"]
        )
        after = server.act("skip", key=found["row"]["key"], search="oslo rain").body
        assert after["matches"] == found["matches"] - 1
        server.answer(lambda text: sorted({TRUTH[text], "music"}), 20)
        server.answer(lambda text: [], 1)
        server.learnt()
        assert server.view("new")["row"]["guess"] is not None or server.view("next")["row"]["guess"]
        command = server.end()
    assert "micro_f1" in cli(*shlex.split(command)[1:], "template=linear").out


def test_spans_are_suggested_and_trained_on(cli):
    notes = sample("spans")
    truth = dict(zip(notes.text, map(json.loads, notes.spans), strict=True))
    write(
        "texts.tsv",
        notes.rename(columns={"spans": "tag"}).assign(tag=lambda t: t.tag.where(t.index < 80, "")),
    )
    with labelling("--problem", "spans", model=("--set", "training.epochs=6")) as server:
        server.learnt()
        rows = [row for row in server.answer(truth.get, 6) if not row["is_random"]]
        assert any(span in truth[row["text"]] for row in rows for span in row["guess"])
        assert (
            server.act("answer", key=server.view()["row"]["key"], answer=[[0, 999, "place"]]).status
            == 422
        )
        command = server.end()
    assert "span_f1" in cli(*shlex.split(command)[1:], "training.epochs=1").out


def test_a_review_goes_through_the_suspects_of_audit(cli):
    rows = ROWS[["text"]].assign(tag=ROWS.intent)
    rows.loc[7, "tag"] = wrong = "music" if TRUTH[rows.text[7]] != "music" else "weather"
    keys = config_for(
        "classification", data={"train": write("texts.tsv", rows)}, target="tag", template="linear"
    )
    assert cli("audit", "--conf", write("c.json", keys), "--out", "suspects.xlsx").status == 0
    with labelling("--review", "suspects.xlsx") as server:
        (row,) = server.answer(truly)
        assert (row["text"], row["answer"], row["guess"]) == (
            rows.text[7],
            [wrong],
            truly(row["text"]),
        )
        server.end()
    assert list(read_tsv("texts.tag.tsv").tag) == list(ROWS.intent)


def test_only_the_printed_address_can_read_or_write():
    with labelling(*LABELS) as server, labelling("--log", "other.jsonl") as other:
        server.answer(truly)
        before, undoing = LOG.read_text(), {"id": "1", "tab": "a", "do": "undo"}
        requests = [("/view", None), ("/history", None), ("/progress", None)]
        for path, body in [*requests, ("/act", undoing), ("/finish", {})]:
            for given in ("", "Bearer ", f"Bearer {other.token}"):
                assert server.call(path, body, Authorization=given).status == 401
            for headers in ({"Host": "site.invalid"}, {"Origin": "http://site.invalid"}):
                assert server.call(path, body, **headers).status == 403
        assert LOG.read_text() == before and server.token not in before
        for body in ("[]", "{", '{"id": 1}'):
            assert server.call("/act", body).status == 400
        assert server.act("answer", key="nothing", answer=[[]]).status == 409


def test_the_texts_of_closed_tabs_come_back():
    write("texts.tsv", ROWS[["text"]].drop_duplicates()[:24])
    with labelling(*LABELS) as server:
        held = {server.view(tab)["row"]["key"] for tab in ("closed", "gone")}
        assert {row["key"] for row in server.answer(truly, 24)[-2:]} == held
        assert server.view()["row"] is None


def test_undo_says_what_it_undid_and_can_be_redone_in_order():
    def history():
        return [(row["key"], row["labels"]) for row in server.call("/history").body]

    with labelling(*LABELS) as server:
        first, second = server.answer(lambda text: ["music"], 2)
        server.act("skip", key=server.view()["row"]["key"])
        server.act("rename", label="music", to="songs")
        before = history()
        notices = [server.act("undo").body["notice"] for _ in range(4)]
        assert notices[0] == "Undid renaming “music” to “songs”." and "skipping" in notices[1]
        assert notices[3].startswith(f"Undid the answer “music” for “{first['text'][:20]}")
        assert history() == []
    with labelling() as server:
        assert [server.act("redo").status for _ in range(5)] == [200] * 4 + [422]
        assert history() == before
        for _ in range(3):
            server.act("undo")
        server.act("answer", "b", key=second["key"], answer=["weather"])
        assert "another tab" in server.act("redo").body["detail"]
        server.answer(truly)
        assert server.act("redo").status == 422


@pytest.mark.parametrize("ending", ["tsv", "jsonl", "xlsx", "parquet"])
def test_the_tables_agree_with_the_log_after_every_answer_is_undone(ending):
    def rows(name):
        path, wanted = Path(f"{name}.{ending}"), Wanted(["text"], [], False)
        return sum(map(len, read_tables(path, DataSection(), wanted)))

    with labelling(*LABELS, "--out", f"out.{ending}") as server:
        server.answer(truly, 7)
        assert server.call("/finish", {}).status == 200
        assert (rows("out"), rows("out.test")) == (7, 1)
        for _ in range(7):
            server.act("undo")
        assert server.end() == ""
    assert (rows("out"), rows("out.test")) == (0, 0)


def test_a_full_disk_is_told_in_words_and_loses_no_answer():
    write("texts.tsv", ROWS[["text"]].assign(note="long " * 40_000)[:8])
    with labelling(*LABELS, "--input=text", limits={resource.RLIMIT_FSIZE: 900_000}) as server:
        server.answer(truly, 6)
        on_the_page = server.call("/finish", {}).body["detail"]
        server.process.terminate()
        assert server.process.wait() == 2
        for message in (on_the_page, server.process.stderr.read()):
            assert "texts.tag.tsv: the table could not be written: File too large." in message
            assert "answers are safe" in message and "Errno" not in message
    with labelling() as server:
        server.end()
    assert len(read_tsv("texts.tag.tsv")) == 6


def test_a_model_with_no_room_says_so_and_answers_are_still_saved():
    long = pd.DataFrame({"text": [f"{n} " + "long " * 1000 for n in range(400)]})
    write("texts.tsv", long.assign(tag=["music", "weather", "music", ""] * 100))
    with labelling(*LABELS, limits={resource.RLIMIT_FSIZE: 900_000}) as server:
        wait_for(lambda: server.call("/progress").body["note"])
        assert "File too large. Make room in" in server.call("/progress").body["note"]
        server.answer(lambda text: ["music"])


def test_labels_with_few_examples_are_asked_for_before_doubtful_texts():
    scores = np.array([[5.1, 5, 0, 0], [4, 4.2, 0, 3], [0, 0, 9, 0], [0, 0, 8, 0], [9, 0, 0, 0]])
    by_doubt = [0, 1, 3, 2, 4]
    assert with_first_examples(by_doubt, scores, [3, 3, 3, 3], 12) == by_doubt
    assert with_first_examples(by_doubt, scores, [3, 3, 0, 3], 9) == [2, 0, 1, 3, 4]
    # No text is predicted to have the last label: the nearest gets every third ask, for a while.
    firsts = [
        with_first_examples(by_doubt, scores, [3, 3, 3, 0], n)[0] for n in (9, 10, 11, 12, 81)
    ]
    assert firsts == [1, 0, 0, 1, 0]


def test_a_label_that_the_model_is_sure_of_still_gets_examples():
    """Two labels share all their words, so doubt alone stays between them."""
    chance, words = np.random.default_rng(0), [f"word{n}" for n in range(30)]
    truth = {" ".join(chance.choice(words, 5)): "ab"[n % 2] for n in range(400)}
    truth |= {f"rain and snow tomorrow {n}": "weather" for n in range(90)}
    answered = [(text, [truth[text]]) for text in [*list(truth)[:6], list(truth)[-1]]]
    keys = {"data": {}, "inputs": ["text"], "problem": "classification", "template": "linear"}
    config = load_config(keys | {"target": {"column": "label", "labels": ["a", "b"]}})
    learning = ActiveLearner([config], "classes")
    for _ in range(2):
        left = {text: text for text in truth if text not in dict(answered)}
        text = learning.reply_to(Request(["a", "b", "weather"], [], answered, [], left)).queue[0]
        assert truth[text] == "weather"
        answered.append((text, ["weather"]))


def test_a_label_with_no_example_is_named_at_the_end():
    with labelling("--labels", "music,unseen") as server:
        server.answer(lambda text: ["music"])
        server.end()
        assert 'No text is labelled "unseen"' in server.process.stderr.read()


def test_it_replaces_no_file_of_the_users(refused):
    command = ("label", "texts.tsv", "--target", "tag", "--port", 0)
    assert "an input" in refused(*command, "--out", "texts.tsv", "--force")
    assert "no line of a log" in refused(*command, "--log", write("mine.jsonl", '{"a": 1}'))
    assert Path("mine.jsonl").read_text() == '{"a": 1}'
    with labelling(*LABELS) as server:
        server.answer(truly)
        server.end()
    assert "one class" in refused(*command, "--problem", "spans")
    write("texts.tag.tsv", Path("texts.tag.tsv").read_text() + "typed by hand\t\tmusic\n")
    assert "--force" in refused(*command)


def test_a_stored_log_opens():
    shutil.copytree(stored_fixture("labelling"), ".", dirs_exist_ok=True)
    with labelling("--out", "today.tsv") as server:
        server.end()
    assert Path("today.tsv").read_text() == Path("texts.tag.tsv").read_text()


def test_twins_keep_their_own_labels_or_share_one_and_none_is_both_tested_and_learnt(cli):
    twins = pd.concat([ROWS[["text"]], ROWS[["text"]].map(str.upper)]).assign(tag="")
    odd = pd.DataFrame({"text": ["refund", "Refund", "REFUND", ""], "tag": ["a", "b", "", "c"]})
    write("texts.tsv", pd.concat([twins, odd]))
    with labelling(*LABELS) as server:
        server.answer(truly, 70)
        server.end()
    out, tests = read_tsv("texts.tag.tsv"), read_tsv("texts.tag.test.tsv")
    assert list(out.tag[-4:]) == ["a", "b", "a", "c"]
    assert not set(out.text[~out.text.isin(tests.text)].str.lower()) & set(tests.text.str.lower())


def test_a_review_asks_again_about_an_answer_but_only_once():
    with labelling(*LABELS) as server:
        (row,) = server.answer(lambda text: ["music"])
    write("suspects.tsv", f"text\tsuggested\tsuspicion\n{row['text']}\tweather\t0.9\n")
    with labelling("--review", "suspects.tsv") as server:
        again = server.view()["row"]
        assert (again["key"], again["guess"]) == (row["key"], ["weather"])
        server.act("answer", key=row["key"], answer=["weather"], replaces=again["replaces"])
    with labelling("--review", "suspects.tsv") as server:
        assert server.view()["suspects"] == 0


@pytest.mark.parametrize("separator", [";", "\t", ","])
@pytest.mark.parametrize(("above", "target"), [("", "tag"), ("Tickets\n\n", "tag"), ("", "new")])
def test_the_text_is_found_however_the_table_was_saved(separator, above, target):
    rows = 'id|text|tag\n1|"an owl, asleep"|bird\n2|a red fox|\n'.replace("|", separator)
    assert find_text_column(write("texts.csv", above + rows), DataSection(), target) == "text"


def test_a_start_that_fails_leaves_no_log(refused, texts):
    start = ["label", texts, "--target", "tag", "--set", "template=linear"]
    assert "--port" in refused(*start, "--port", 99999)
    assert "no folder" in refused(*start, "--out", "texts.tsv/out.tsv")
    assert "--target is empty" in refused("label", texts, "--target", " ")
    audit = write("audit.tsv", ROWS[["text"]].assign(suggested="music", suspicion=0.1))
    assert "doubts no label" in refused(*start, "--review", audit)
    write(audit, ROWS[["text"]].assign(suggested="music", suspicion=0.9))
    assert 'no column "tag" to review' in refused(*start, "--review", audit)
    write(texts, texts.read_text() + "one\ttoo\tmany\n")
    assert "at most 0.01% may" in refused(*start, "data.bad_rows=0.0001")
    assert not LOG.exists()


def test_its_table_keeps_its_rights_when_it_is_written_again():
    for _ in range(2):
        with labelling(*LABELS) as server:
            server.answer(truly, 1)
            server.end()
        mode = Path("texts.tag.tsv").stat().st_mode & 0o777
        Path("texts.tag.tsv").chmod(0o600)
    assert mode == 0o600
