"""`compress` and `export --int8`."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from learningmachine import LearningMachine
from learningmachine.storage.model_folder import megabytes_of
from learningmachine.storage.quantization import dequantized, quantized
from tests.support import SAMPLES, SMALL_TAGGER, sample, trained, weights, write
from tests.tiny_models import tiny_model

PAIRS = {"data": {"train": SAMPLES / "pairs.tsv"}, "inputs": ["first", "second"]}
PAIRS |= {"target": "relation"}
COMPRESS = ("compress", "--model", "run", "--out", "small")


def test_each_row_is_rounded_at_its_own_scale():
    table = (np.random.default_rng(0).normal(size=(40, 64)) * np.arange(40)[:, None]).astype("f")
    stored = quantized({"table": table, "bias": table[1]})
    assert (stored["table"].dtype, stored["bias"].dtype) == (np.int8, np.float32)
    assert (abs(dequantized(stored)["table"] - table) <= abs(table).max(1)[:, None] / 253).all()
    wide = np.append(np.full(1280, 0.001, "f"), np.float32(5))[None]
    np.testing.assert_allclose(dequantized(quantized({"wide": wide}))["wide"], wide, rtol=0.01)


@pytest.mark.parametrize(
    ("kind", "keys", "share"),
    [
        ("classification", {"epochs": 3}, 0.04),
        ("classification", {"template": "linear"}, 0.3),
        ("classification", PAIRS | {"template": "linear"}, 0.3),
        ("classification", PAIRS, 0.1),
        ("tagging", SMALL_TAGGER | {"epochs": 4}, 0.41),
    ],
    ids=["default", "linear", "linear pair", "pair", "tagger"],
)
def test_a_model_meets_its_size_and_the_score_that_is_shown(kind, keys, share, cli):
    data = keys.get("data", {}).get("train") or write("rows.tsv", sample(kind))
    trained(kind, **keys | {"data": {"train": data, "keep_seen": True}})
    most = share * megabytes_of(Path("run"))
    status, shown, said = cli(*COMPRESS, "--megabytes", most, "--data", data, "--tolerance", 0.1)
    assert status == 0, said
    assert 0.97 * most < megabytes_of(Path("small")) <= most
    name, _, after, _ = shown.splitlines()[-1].split()
    assert LearningMachine.load("small").evaluate(data)[name] == pytest.approx(
        float(after), abs=1e-4
    )


def test_a_head_is_folded_into_its_bag_at_no_cost(cli):
    before = trained("classification").predict(rows := sample("classification"))
    cli(*COMPRESS)
    assert weights("small")["features.table.weight"].shape[1] == rows.intent.nunique()
    np.testing.assert_allclose(
        LearningMachine.load("small").predict(rows).confidence, before.confidence, atol=0.01
    )


def test_the_rarest_words_of_a_frozen_table_go_and_the_others_keep_their_vectors(cli):
    words = sorted({word for text in sample("classification").text for word in text.split()})
    lines = (f"{word} {' '.join([str(n + 1)] * 40)}\n" for n, word in enumerate(words[::2]))
    layer = {"layer": "Embedding", "vectors": write("v.txt", "".join(lines)), "freeze": True}
    trained("classification", architecture=[layer])
    ended = cli(*COMPRESS, "--megabytes", 0.4 * megabytes_of(Path("run")), "--tolerance", 1)
    assert ended.status == 0, ended.err
    before, after = (LearningMachine.load(name)._trained.model for name in ("run", "small"))
    known = [model.processor.featurizers["embedding"].state["words"] for model in (before, after)]
    assert set(known[1]) < set(known[0])
    rows = [{"text": word} for word in known[1]]
    scores = [LearningMachine.load(name).predict(rows).prediction for name in ("run", "small")]
    assert (scores[0] == scores[1]).mean() > 0.9


def test_too_great_a_loss_and_too_small_a_size_write_nothing(cli, refused):
    trained("classification", template="linear")
    assert "still takes" in refused(*COMPRESS, "--megabytes", 0.0001)
    lost = cli(*COMPRESS, "--megabytes", 0.0049)
    assert lost.status == 2
    assert re.search(r"accuracy loses 0\.\d+ on 40 rows of validation", lost.err)
    assert not list(Path().glob("*small*"))


def test_the_hashes_of_the_training_rows_go_only_if_they_do_not_fit(cli):
    rows = sample("classification").sample(3000, replace=True, random_state=0)
    rows["text"] += [" " + " ".join(f"{number:04}") for number in range(len(rows))]
    trained("classification", template="linear", data={"train": write("many.tsv", rows)})
    for most, are_kept in ((1, True), (0.01, False)):  # the hashes alone take 0.016
        ended = cli(*COMPRESS, "--megabytes", most, "--tolerance", 1, "--force")
        assert ended.status == 0, ended.err
        assert megabytes_of(Path("small")) <= most
        assert bool(len(LearningMachine.load("small")._trained.model.seen.learnt)) == are_kept
        assert ("no room for the hashes" in ended.err) != are_kept


def test_nothing_but_a_compressed_model_is_replaced(cli, refused):
    trained("classification", template="linear")
    assert cli(*COMPRESS).status == 0
    assert "Pass --force" in refused(*COMPRESS)
    assert cli(*COMPRESS, "--force").status == 0
    data = ("--data", SAMPLES / "requests.tsv", "--force")
    for source, out, message in [
        ("run", "run", "other files"),
        ("run", "run/model", "would be lost"),
        ("small", "run/model", "would be lost"),
        ("small", "small", "would be lost"),
    ]:
        assert message in refused("compress", "--model", source, "--out", out, *data)


def test_the_rows_in_the_cache_must_be_those_of_the_model(refused):
    trained("classification", template="linear", rows=100, output="other")
    trained("classification", template="linear")
    shutil.rmtree("run/cache")
    shutil.copytree("other/cache", "run/cache")
    assert "Pass --data" in refused(*COMPRESS)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "keys"),
    [
        pytest.param("classification", {}, marks=pytest.mark.shipping),
        ("classification", {"template": "linear"}),
        ("tagging", {}),
        ("seq2seq", {"rows": 40}),
        ("classification", {"architecture": "encoder"}),
    ],
    ids=str,
)
def test_an_export_in_8_bits_is_smaller_and_is_scored(kind, keys, cli):
    if "architecture" in keys:
        keys = {"architecture": [{"layer": "Pretrained", "model": tiny_model()}]}
    trained(kind, **keys)
    cli("export", "--model", "run", "--out", "whole")
    ended = cli("export", "--model", "run", "--out", "out", "--int8", "--tolerance", 0.1)
    assert (ended.status, len(ended.err.splitlines())) == (0, 1), ended.err
    assert "of validation" in ended.out
    sizes = [sum(f.stat().st_size for f in Path(n).glob("*.onnx")) for n in ("whole", "out")]
    assert sizes[1] < 0.9 * sizes[0]


def test_the_flags_of_int8_need_it(refused):
    assert "--int8" in refused("export", "--model", "run", "--out", "out", "--tolerance", 1)
