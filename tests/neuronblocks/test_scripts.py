"""The flags and files of NeuronBlocks' scripts, and `convert`."""

import io
import json
import pickle
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from learningmachine import LearningMachine, UserError
from learningmachine.data.text.ngrams import hashed
from tests.neuronblocks.projects import (
    CONF,
    DIM,
    POOLED,
    SIMPLE,
    block,
    loss,
    output,
    predicted,
    project,
)
from tests.support import history, script, stored, warnings_in, weight_bytes, weights, write

pytestmark = pytest.mark.slow

WORDS = ["good fine great", "bad poor awful", "great good day", "awful bad day", "poor day"]
BINARY = pd.DataFrame({"q_text": WORDS * 14, "label": ["1", "0", "1", "0", "0"] * 14})
BINARY.loc[40:, "q_text"] += " day"  # the rows that are scored must be no copies of training rows
OF_ONE_TEXT = [block("pooled", "Pooling", "q"), output("pooled")]


def binary(**sections):
    return project(*OF_ONE_TEXT, table=BINARY, **sections)


def test_the_three_scripts_write_their_files():
    fields = ["confidence@1", "prediction", "confidence"]
    names = {"predict_fields": fields, "train_log_name": "fit.log", "cache_dir": ".cache/"}
    header = {"predict_file_header": {"id": 0, "q_text": 1}}
    binary(outputs=names, inputs=header, metrics=["accuracy", "auc", "auc@average", "f1"])
    assert script("train.py", *CONF, "--force=True", "--max_epoch=8").returncode == 0
    folder, line = (
        Path("models/m"),
        r"accuracy: 1.000000; auc: 1.000000; auc@average: 1.0+; f1: 1.0+ loss: 0.\d{6}$",
    )
    assert re.search(f"Epoch 8, valid {line}", (folder / "fit.log").read_text(), re.MULTILINE)
    assert re.search(f"test {line}", (folder / "fit.log").read_text())
    assert (folder / "conf.json").read_bytes() == Path(CONF[1]).read_bytes()
    after_training = predicted()
    for _, label, of_one, prediction, confidence in after_training:
        assert prediction == label
        assert float(of_one) == pytest.approx(
            float(confidence) if label == "1" else 1 - float(confidence), abs=2e-6
        )

    tested = script(
        "test.py", *CONF, "--previous_model_path", "models/m/model.nb", "--log_dir=logs"
    )
    assert re.fullmatch(f"test {line}\n", tested.stdout)
    assert tested.stdout in Path("logs/test.log").read_text()
    assert predicted() == after_training

    write("new.tsv", '7\t"bad" poor\n8\tgood fine\n')
    arguments = [
        "--predict_data=new.tsv",
        "--predict_output_path",
        "out/new.txt",
        "--disable_log_file=1",
    ]
    assert script("predict.py", *CONF, *arguments).returncode == 0
    rows = predicted("out/new.txt")
    assert [[*row[:2], row[3]] for row in rows] == [
        ["7", '"bad" poor', "0"],
        ["8", "good fine", "1"],
    ]
    assert not (folder / "predict.log").exists()
    assert script("predict.py", *CONF).returncode == 0  # the test file, in its own columns
    assert predicted() == after_training


@pytest.mark.parametrize("copied", [["test"], ["test", "dev"]])
def test_a_test_file_of_training_rows_gets_no_score_and_the_log_says_why(cli, copied):
    binary()
    for name in copied:
        write(f"data/{name}.tsv", Path("data/train.tsv").read_text())
    log = cli("train", *CONF).err
    assert "no test score, since the training data has every row" in log
    assert not re.search("^test ", log, re.MULTILINE)
    log = cli("train", *CONF, "--force", "--set", "data.keep_seen=true").err
    assert re.search("^test accuracy: ", log, re.MULTILINE)


def test_a_result_stays_with_its_row(cli):
    binary(inputs={"file_with_col_header": True})
    assert cli("train", *CONF, "--max_epoch", 8).status == 0
    write("new.tsv", "\ufeffText\tGold\r\nbad\t0\r\na\tb\tc\r\n\r\ngood\t1\t \r\nawful\t0")
    result = cli("predict", *CONF, "--predict_data_path", "new.tsv")
    assert "No prediction for 1 bad row" in result.err
    assert "new.tsv:3" in result.err
    rows = [row[:-1] for row in predicted()[1:]]
    assert predicted()[0] == ["Text", "Gold"]
    assert rows == [["bad", "0", "0"], ["a", "b", "c", ""], ["good", "1", "1"], ["awful", "0", "0"]]


def test_a_third_of_the_rows_may_be_bad(cli, refused):
    binary()
    rows = Path("data/train.tsv").read_text()
    write("data/train.tsv", "a\tb\tc\n" * 15 + rows)
    assert "Left out 15 bad rows" in cli("train", *CONF).err
    write("data/train.tsv", rows + "a\tb\tc\n" * 25)
    assert "38.5% of the rows are bad" in refused("train", *CONF, "--force", "true")


def test_interactive_prediction(cli, monkeypatch):
    binary(outputs={"predict_fields": ["prediction"]})
    cli("train", *CONF, "--max_epoch", 8)
    monkeypatch.setattr("sys.stdin", io.StringIO("good\nbad\nexit\ngood\n"))
    result = cli("predict", *CONF, "--predict_mode", "interactive")
    assert (result.status, result.out) == (0, "1\n0\n")
    assert "q_text" in result.err


def test_flags(cli, refused):
    binary()
    flags = ["--batch_size=8", "--max_epoch=0", "--learning_rate=0.5", "--model_save_dir=there"]
    assert '"--gpu"' in cli("train", "--conf", CONF[1], *flags, "--gpu", "0").err
    assert [(line["step"], line["lr"]) for line in history("there")] == [(5, 0.5)]
    assert "--force" in refused("train", *CONF, *flags, "--force=False")
    assert cli("train", *CONF, *flags, "--mode=philly", "--set", "training.epochs=2").status == 0
    assert len(history("there")) == 2
    assert cli("train", *CONF, "--make_cache_only=True", "--cache_dir=kept").status == 0
    assert not Path("models").exists()
    assert "encoded already" in cli("train", *CONF, "--cache_dir=kept").err
    assert "is an input" in refused("predict", *CONF, "--predict_output_path=data/dev.tsv")


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


def test_a_pickle_is_never_loaded_and_never_lost(cli, refused):
    binary()
    old = write("models/m/model.nb", content := pickle.dumps(Trap()))
    assert "Retrain" in refused("test", *CONF)
    assert "Retrain" in refused("predict", *CONF, "--previous_model_path", old)
    assert "Retrain" in refused("train", *CONF, "--pretrained_model_path", old)
    assert cli("train", *CONF, "--force=True").status == 0
    assert cli("predict", *CONF, "--previous_model_path", old).status == 0
    assert old.read_bytes() == content
    assert not Path("sprung").exists()


def test_fine_tuning_takes_the_network_of_the_model(cli):
    project(block("read", "BiGRULast", "q", hidden_dim=3), output("read"), table=BINARY)
    cli("train", *CONF, "--model_save_dir=first")
    binary()
    flags = ["--pretrained_model_path=first/model.nb", "--learning_rate=1e-9"]
    assert cli("train", *CONF, *flags).status == 0
    for name, array in weights("first").items():
        np.testing.assert_allclose(weights("models/m")[name], array, atol=1e-6)


def test_vectors(cli, refused):
    config = binary(features={"word": {"fix_weight": True}})
    config["inputs"]["data_paths"]["pre_trained_emb"] = "glove.txt"
    write(CONF[1], config)
    assert "--pretrained_emb_path none" in refused("train", *CONF)
    assert cli("train", *CONF, "--pretrained_emb_path=none").status == 0
    vector = np.arange(DIM, dtype="<f4")
    write("w2v", b"2 12\ngood " + vector.tobytes() + b"\nunseen " + (-vector).tobytes())
    flags = ["--pretrained_emb_type=word2vec", "--pretrained_emb_binary_or_text=binary", "--force"]
    assert (
        cli("train", *CONF, "--pretrained_emb_path=w2v", *flags, "--involve_all=True").status == 0
    )
    np.testing.assert_array_equal(
        weights("models/m")["q_word.table.weight"][-2:], [vector, -vector]
    )
    assert cli("predict", *CONF).status == 0  # which needs no vectors


def test_features_and_preprocessing(cli):
    table = pd.DataFrame(
        {"q_text": ["the ｇｏｏｄ cafÃ©", "a bad day"] * 30, "label": ["p", "n"] * 30}
    )
    steps = {"text_preprocessing": ["DBC2SBC", "remove_stopwords", "unicode_fix"]}
    project(*OF_ONE_TEXT, table=table, training_params=steps)
    cli("train", *CONF)
    assert words() == as_stored("good", "café", "bad", "day")

    project(*OF_ONE_TEXT, table=table.assign(q_postag="DT JJ NN"), features={"postag": {"dim": 3}})
    cli("train", *CONF, "--force")
    assert words() == as_stored(*" ".join(table.q_text).split(), "DT", "JJ", "NN")

    config = project(*OF_ONE_TEXT, table=table.assign(q_text=["lower low", "a a"] * 30))
    write("codes", "#version: 0.2\nl o\nlo w</w>\ne r</w>\n")
    config["architecture"][0]["conf"] = {"bpe": {"cols": ["q_text"], "dim": 4, "bpe_path": "codes"}}
    write(CONF[1], config)
    cli("train", *CONF, "--force")
    assert words() == as_stored("lo", "w", "er</w>", "low</w>", "a</w>")
    before = predicted()
    Path("codes").unlink()
    assert cli("predict", *CONF).status == 0
    assert predicted() == before


def words():
    views = json.loads(Path("models/m/model/vocabularies.json").read_text())
    return {word for view in views.values() for word in view.get("words", ())}


def as_stored(*rare_words):
    return set(hashed(rare_words))


def first_step(cli, *losses, weights_of_losses=None, rate=0.1):
    """The output layer's bias, after one step of SGD on all rows."""
    training = {"optimizer": {"name": "SGD", "params": {"lr": rate}}, "batch_size": 40}
    binary(training_params=training, loss={"losses": list(losses), "weights": weights_of_losses})
    assert cli("train", *CONF, "--force").status == 0
    return next(array for name, array in weights("models/m").items() if name.endswith(".bias"))


def test_losses(cli):
    start = first_step(cli, loss(), rate=1e-12)
    step = first_step(cli, loss()) - start

    def moved(*losses, **options):
        return first_step(cli, *losses, **options) - start

    assert moved(loss(size_average=False)) == pytest.approx(40 * step, rel=1e-3)
    assert moved(loss("FocalLoss")) == pytest.approx(step / 2, rel=1e-3)
    assert moved(loss(), loss("NLLLoss2d"), weights_of_losses=[2, 1]) == pytest.approx(
        3 * step, rel=1e-3
    )
    assert moved(loss(weight=[3, 3])) == pytest.approx(step, rel=1e-3)
    assert moved(loss(weight=[0, 1]))[1] > 0.02  # "1" is the rarer label
    assert moved(loss(ignore_index=1))[0] > 0.02


@pytest.mark.parametrize(
    "name",
    [
        *("L1Loss", "SmoothL1Loss", "PoissonNLLLoss", "KLDivLoss", "BCEWithLogitsLoss"),
        *("HingeEmbeddingLoss", "SoftMarginLoss", "MultiLabelSoftMarginLoss"),
        *("MultiMarginLoss", "MultiLabelMarginLoss"),
    ],
)
def test_each_other_loss_trains(cli, name):
    classifies = name in ("MultiMarginLoss", "MultiLabelMarginLoss")
    problem, size = ("classification", -1) if classifies else ("regression", 1)
    entries = [OF_ONE_TEXT[0], output("pooled", hidden_dim=size)]
    project(*entries, problem=problem, table=BINARY, loss={"losses": [loss(name)]})
    assert cli("train", *CONF, "--max_epoch=3").status == 0
    assert history("models/m")[-1]["train"]["loss"] < history("models/m")[0]["train"]["loss"]


def test_what_is_ignored_gets_a_warning(cli):
    entries = [block("idle", "BiLSTM", "q", hiden_dim=3), *SIMPLE]
    lengths = {"valid_times_per_epoch": 2, "max_lengths": {"q_text": 3}}
    project(*entries, training_params=lengths)
    text = Path(CONF[1]).read_text()
    write(CONF[1], text.replace('"max_epoch": 1', '"max_epoch": 9, "max_epoch": 1'))
    warnings = [line for line in cli("train", *CONF).err.splitlines() if line.startswith("warning")]
    expected = [
        "is repeated",
        "q_text: no branch",
        "does not use this",
        "valid_times",
        '"hidden_dim"?',
    ]
    assert all(sum(part in line for line in warnings) == 1 for part in expected)
    assert len(warnings_in("\n".join(warnings))) == len(expected)
    assert len(history("models/m")) == 1


def test_keys_may_stand_in_the_parent_of_a_missing_section(cli):
    config = binary(training_params={"min_word_frequency": 4})
    del config["training_params"]["vocabulary"]
    write(CONF[1], config)
    assert not warnings_in(cli("train", *CONF).err)
    assert stored("models/m")["config"]["inputs"]["q"]["min_count"] == 4


@pytest.mark.parametrize(
    ("entries", "sections", "words"),
    [
        ([block("x", "BiLSTMM", "q"), *SIMPLE], {}, 'no block "BiLSTMM". Did you mean "BiLSTM"?'),
        ([block("x", "MLP", "q"), *SIMPLE], {}, "belongs in Transformer"),
        ([block("x", "Attention", "q"), *SIMPLE], {}, "cannot take 1 input"),
        ([block("x", "BiLSTM", "q", hidden_dim="8"), *SIMPLE], {}, "conf.hidden_dim: expected"),
        ([block("x", "Pooling", "later"), *SIMPLE], {}, 'is named "later"'),
        ([output("q")], {}, "rank 2"),
        (POOLED, {}, "output_layer_flag"),
        ([block("x", "Flatten", "q"), output("x")], {}, "fixed_lengths"),
        (SIMPLE, {"metrics": ["acuracy"]}, 'Did you mean "accuracy"?'),
        (SIMPLE, {"loss": {"losses": [loss("TripletMarginLoss")]}}, "three tensors"),
        (SIMPLE, {"loss": {"losses": [loss("CRFLoss")]}}, "go together"),
        (SIMPLE, {"outputs": {"predict_fields": ["confidence@x"]}}, 'no label "x"'),
        (SIMPLE, {"inputs": {"target": ["labl"]}}, 'no column "labl"'),
        (
            SIMPLE,
            {"training_params": {"optimizer": {"name": "Adamm"}}},
            "training_params.optimizer.name",
        ),
    ],
)
def test_a_mistake_is_reported_at_its_line(refused, entries, sections, words):
    project(*entries, **sections)
    message = refused("train", *CONF)
    assert words in message
    assert re.match(r"configs/conf.json:\d+: ", message)
    assert not Path("models/m/model").exists()


@pytest.mark.parametrize("name", ["native/new.yaml", "new.json"])
def test_a_converted_config_trains_the_same_weights(cli, refused, name):
    entries = [block("x: y", "ConvPooling", "q"), block("007", "BiLSTMLast", "a", hidden_dim=4)]
    entries += [block("both", "Concat2D", "007"), output("both", hidden_dim=[4, -1])]
    entries[2]["inputs"].append("x: y")
    characters = {"char": {"type": "CNNCharEmbedding", "dim": 5}}
    project(*entries, features=characters, inputs={"add_start_end_for_seq": True})
    cli("train", *CONF, "--model_save_dir=old")
    assert cli("convert", "--conf", CONF[1], "--out", name).status == 0
    assert cli("train", "--conf", name).status == 0
    assert weight_bytes("models/m") == weight_bytes("old")
    assert "--force" in refused("convert", "--conf", CONF[1], "--out", name)
    assert len(cli("convert", "--conf", CONF[1]).out.splitlines()) < 40


def test_the_python_class_points_to_convert():
    binary()
    with pytest.raises(UserError, match="convert"):
        LearningMachine(CONF[1])


def test_predicting_needs_no_target_and_keeps_an_empty_last_cell(cli):
    config = binary(outputs={"predict_fields": ["prediction"]})
    cli("train", *CONF, "--max_epoch", 8)
    config["inputs"]["predict_file_header"] = {"q_text": 0, "note": 1}
    del config["inputs"]["file_header"], config["inputs"]["target"], config["loss"]
    write(CONF[1], config)
    assert (
        cli("predict", *CONF, "--data", write("new.tsv", "good\t\n"), "--out", "p.tsv").status == 0
    )
    assert predicted("p.tsv") == [["good", "", "1"]]


def test_a_matrix_of_features_needs_no_lengths(cli):
    product = block("x", "MatrixMultiply", "q q", operation="seq_based")
    project(product, block("flat", "Flatten", "x"), output("flat"), table=BINARY)
    assert cli("train", *CONF).status == 0
