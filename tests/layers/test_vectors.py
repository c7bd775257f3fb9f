"""`embed`, and an encoder's conventions beside those of sentence-transformers itself."""

import json
import shutil
from pathlib import Path

import huggingface_hub
import numpy as np
import pandas as pd
import pytest
import transformers

from learningmachine import LearningMachine, UserError
from learningmachine.data.text.sentence_settings import sentence_settings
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
        {"truncate_dim": 6},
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


def test_the_default_prompt_serves_where_there_is_none_for_queries_or_documents():
    theirs = saved(prompts={"any": "about: ", "other": "no "}, default_prompt_name="any")
    rows, ours = pd.DataFrame({"question": TEXTS, "answer": TEXTS}), searcher("encoder")
    assert ours.embed(rows) == pytest.approx(theirs.encode(TEXTS), abs=1e-5)
    assert ours.embed(rows, as_candidates=True) == pytest.approx(theirs.encode(TEXTS), abs=1e-5)


@pytest.mark.parametrize("tokenizer_limit", [512, 700])
def test_a_text_is_read_beyond_512_pieces_if_the_model_does_so(tokenizer_limit):
    from sentence_transformers import SentenceTransformer

    saved()
    config = transformers.AutoConfig.from_pretrained("encoder", max_position_embeddings=800)
    transformers.AutoModel.from_config(config).save_pretrained("encoder")
    limits = {"tokenizer_config": {"model_max_length": tokenizer_limit}}
    if tokenizer_limit == 512:  # older files have a limit of their own
        limits["sentence_bert_config"] = {"max_seq_length": 700}
    for name, limit in limits.items():
        write(path := f"encoder/{name}.json", json.loads(Path(path).read_bytes()) | limit)
    texts = ["play " * 550 + "rain " * 300]
    expected = SentenceTransformer("encoder").encode(texts)
    assert searcher("encoder").embed(texts) == pytest.approx(expected, abs=1e-5)


def test_a_missing_pooling_file_is_refused():
    saved(pooling="cls")
    Path("encoder/1_Pooling/config.json").unlink()
    with pytest.raises(UserError, match=r"lacks 1_Pooling/config\.json"):
        searcher("encoder")


@pytest.mark.parametrize(
    "lost", ["modules.json", "1_Pooling/config.json", "sentence_bert_config.json", None]
)
def test_a_failed_connection_is_not_taken_for_a_missing_file(lost, monkeypatch):
    def download(model, name, revision):  # a mock, in which nothing reaches the network
        if name == lost:
            raise huggingface_hub.errors.LocalEntryNotFoundError("no connection")
        if name == "config_sentence_transformers.json":
            raise huggingface_hub.errors.EntryNotFoundError("404")
        return f"encoder/{name}"

    saved(pooling="cls")
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    if lost:
        with pytest.raises(UserError, match="no connection"):
            sentence_settings("somebody/encoder")
    else:
        assert sentence_settings("somebody/encoder")["pooling"] == "cls"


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
