"""`embed`, and an encoder's conventions beside those of sentence-transformers itself."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from learningmachine import LearningMachine, UserError
from tests.support import sample, stored_fixture, trained, write
from tests.tiny_models import SENTENCES, tiny_model

pytestmark = pytest.mark.slow

TEXTS = [*SENTENCES[:2], "play some jazz", "will it rain in oslo " * 20]


def saved(name="encoder", kind="bert", pooling="mean", normalize=True, dense=False, **settings):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    parts = [modules.Transformer(str(tiny_model(kind)), max_seq_length=20)]
    parts += [modules.Pooling(16, pooling), *[modules.Dense(16, 4)] * dense]
    model = SentenceTransformer(modules=parts + [modules.Normalize()] * normalize, **settings)
    model.save(name, create_model_card=False)
    return model


def searcher(folder, **options):
    keys = {"problem": "retrieval", "inputs": ["question"], "target": "answer", "output": "run"}
    keys["data"] = {"candidates": write("c.jsonl", '{"answer": "a"}\n')}
    keys["architecture"] = [{"layer": "Pretrained", "model": folder, **options}]
    (machine := LearningMachine(keys)).train(force=True)
    return machine


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"pooling": "cls", "normalize": False},
        {"pooling": "lasttoken", "kind": "xlm-roberta"},
        {"kind": "roberta", "prompts": {"query": "find: ", "document": "the text is "}},
    ],
    ids=str,
)
def test_vectors_are_those_of_sentence_transformers(settings):
    theirs, ours = saved(**settings), searcher("encoder")
    rows = pd.DataFrame({"question": TEXTS, "answer": TEXTS})
    assert ours.embed(rows) == pytest.approx(theirs.encode_query(TEXTS), abs=1e-5)
    documents = ours.embed(rows[["answer"]], as_candidates=True)
    assert documents == pytest.approx(theirs.encode_document(TEXTS), abs=1e-5)


def test_e5_gets_its_prefixes_and_older_files_are_read():
    theirs = saved("e5-small-v2", pooling="cls")
    write(
        "e5-small-v2/1_Pooling/config.json",
        {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False},
    )
    rows = pd.DataFrame({"question": TEXTS, "answer": TEXTS})
    ours = searcher("e5-small-v2")
    assert ours.embed(rows) == pytest.approx(theirs.encode(TEXTS, prompt="query: "), abs=1e-5)
    documents = ours.embed(rows, as_candidates=True)
    assert documents == pytest.approx(theirs.encode(TEXTS, prompt="passage: "), abs=1e-5)
    own = searcher("e5-small-v2", prefix="")
    assert own.embed(rows) == pytest.approx(theirs.encode(TEXTS), abs=1e-5)


@pytest.mark.parametrize("settings", [{"dense": True}, {"pooling": "max"}])
def test_what_cannot_be_followed_is_refused(settings):
    saved(**settings)
    with pytest.raises(UserError, match=r'makes its vectors with "(Dense|max)"'):
        searcher("encoder")


def test_every_output_of_a_model_and_its_export_has_the_same_vectors(cli):
    machine, rows = trained("classification", rows=60), sample("classification")[:7]
    vectors = machine.embed(rows)
    assert vectors.shape[0] == 7 and vectors.dtype == np.float32 and vectors.std(axis=0).any()
    assert cli("export", "--model", "run", "--out", "export").status == 0
    for model in ("run", "export"):
        for out in ("v.npy", "v.jsonl"):
            assert (
                cli("embed", "--model", model, "--data", write("r.tsv", rows), "--out", out).status
                == 0
            )
        assert np.load("v.npy") == pytest.approx(vectors, abs=1e-5)
        assert np.stack(pd.read_json("v.jsonl", lines=True).vector) == pytest.approx(
            vectors, abs=1e-5
        )
    cli("embed", "--model", "run", "--data", write("none.tsv", rows[:0]), "--out", "v.npy")
    assert np.load("v.npy").shape == (0, vectors.shape[1])


def test_a_model_with_no_vector_says_so_and_writes_nothing(refused, tagger):
    trained("classification", template="linear")
    shutil.copytree(stored_fixture("export_classification"), "old")
    for model in ("run", tagger, "old"):
        arguments = ("--data", write("r.tsv", "text\nhi\n"), "--out", "v.npy")
        assert "no vector" in refused("embed", "--model", model, *arguments)
    assert not Path("v.npy").exists()
