import gzip
import json
import logging
import zipfile
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from learningmachine import LearningMachine, UserError
from learningmachine.data.formats.vectors import read_merges, read_vectors
from tests.support import trained, write

VECTORS = {"play": [0.5, -1.0, 2.0], "Oslo": [1.0, 0.25, 0.0], "zèbre": [3.0, 3.0, -3.0]}
TEXT = "".join(f"{word} {' '.join(map(str, vector))}\n" for word, vector in VECTORS.items())
BINARY = b"3 3\n" + b"".join(
    f"{word} ".encode() + np.array(vector, "<f4").tobytes() + b"\n"
    for word, vector in VECTORS.items()
)


def read(path):
    return {word: vector.tolist() for word, vector in read_vectors(path, lambda _: True)}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("glove.txt", TEXT),
        ("glove.txt", "\ufeff" + TEXT.replace("\n", "\r\n").replace(" ", "\t") + "\r\n"),
        ("fasttext.vec", "3 3\n" + TEXT.replace("\n", " \n")),
        ("word2vec.bin", BINARY),
        ("word2vec.bin.gz", gzip.compress(BINARY, mtime=0)),
    ],
    ids=range(5),
)
def test_formats(name, content):
    assert read(write(name, content)) == VECTORS


@pytest.mark.parametrize("space", ["\x85", "\xa0", "\u3000", "\u2028", "\x1c", "\x0c"])
def test_other_whitespace_is_a_word_or_part_of_one(space):
    words = [f"a{space}b", space, f"{space}a", f"a{space}"]
    for order in (words, words[::-1], words[1:]):  # the first line tells the width
        path = write("a.txt", "".join(f"{word} 1.0 2.0\n" for word in order))
        assert read(path) == {word: [1, 2] for word in order}
    merges = [f"{word} {word}" for word in words]
    assert read_merges(write("merges.txt", "\r\n".join(merges))) == merges


def test_a_zip_and_a_word_with_spaces():
    with zipfile.ZipFile("glove.zip", "w") as archive:
        archive.writestr("glove.txt", TEXT + ". . . 1 2 3\n")
    assert read(Path("glove.zip")) == VECTORS | {". . .": [1, 2, 3]}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", TEXT + "short 1.0\n", "a.txt:4: expected a word and 3 numbers"),
        ("a.txt", TEXT + "long 1.0 2.0 3.0 4.0\n", "a.txt:4: expected a word and 3 numbers"),
        ("a.txt", TEXT + "odd nan 1 1\n", "not finite"),
        ("a.bin", BINARY[:-5], "breaks off at vector 3"),
        ("a.vec", BINARY, "end its name in .bin"),
    ],
    ids=range(5),
)
def test_damaged_files(name, content, message):
    with pytest.raises(UserError, match=message):
        read(write(name, content))


@pytest.mark.parametrize("freeze", [True, False])
def test_a_model_starts_from_the_vectors_and_then_needs_no_file(freeze, caplog):
    caplog.set_level(logging.INFO)
    layer = {
        "layer": "Embedding",
        "vectors": write("v.txt", "\x85 1 1 1\n\xa0 2 2 2\n" + TEXT),
        "freeze": freeze,
        "extra_words": 5,
    }
    expected = trained("classification", architecture=[layer]).predict([{"text": "zèbre oslo"}])
    assert "v.txt has vectors for 2 of" in caplog.text
    Path("v.txt").unlink()
    assert LearningMachine.load("run").predict([{"text": "zèbre oslo"}]).equals(expected)
    words = json.loads(Path("run/model/vocabularies.json").read_text())["embedding"]["words"]
    table = load_file("run/model/weights.safetensors")[
        "layers.embedding." + ("frozen" if freeze else "table.weight")
    ]
    vector = table[words.index("oslo") - len(words)].tolist()
    assert vector == pytest.approx(VECTORS["Oslo"], abs=0.05)
    assert (vector == VECTORS["Oslo"]) == freeze
