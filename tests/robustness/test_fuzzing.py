"""Damaged input gives a result or a message, and never a traceback.

FUZZ=50 makes each test fifty times as long.
"""

import json
import os
import random
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from learningmachine import UserError
from learningmachine.config.loader import load_config
from learningmachine.config.sections import DataSection
from learningmachine.data.formats.sheet import Wanted
from learningmachine.data.formats.vectors import read_vectors
from learningmachine.data.tables.reader import read_tables
from learningmachine.dataset.setup import check_before_reading, set_up
from learningmachine.fitters.gradient.optimizers import check_settings
from learningmachine.labelling.journal import Journal
from learningmachine.labelling.pool import Pool, Task
from learningmachine.labelling.results import Results
from learningmachine.labelling.session import Session
from learningmachine.model.plan import plan_of
from tests.neuronblocks.projects import block, output, project
from tests.robustness.mutations import at, damaged, mutated, nearby, places_in
from tests.support import KINDS, plain_config, stored_fixture, write

pytestmark = pytest.mark.slow

FUZZ = int(os.environ.get("FUZZ", "1"))
ACCEPTED, REFUSED = 0, 2
LEAST_SHARE = 0.1


def survives(count, attempt):
    """Call `attempt(chance, note)` many times. Each crash is listed with its notes.

    It returns a command's exit status, or else refuses by `UserError`. Both ends must be common,
    or the damage would test only the first check, or none.
    """
    crashes, statuses = {}, Counter()
    for seed in range(count * FUZZ):
        notes = []
        try:
            statuses[attempt(random.Random(seed), notes.append) or ACCEPTED] += 1
        except UserError:
            statuses[REFUSED] += 1
        except Exception as error:
            crashes.setdefault(repr(error)[:100], (seed, *notes))
    assert not crashes, "\n".join(f"{error} {case}" for error, case in crashes.items())
    assert statuses.keys() == {ACCEPTED, REFUSED}
    assert min(statuses.values()) >= LEAST_SHARE * statuses.total(), statuses


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.conll", b"-DOCSTART- O\n\nAda B-PER\nran O\n\nOslo\tB-LOC\n"),
        ("a.conllu", b"# a\n1-2\tAu\t_\t_\t_\t_\t_\t_\t_\t_\n1\tA\ta\tADP\t_\t_\t0\troot\t_\t_\n"),
        ("a.csv", b'title\nform;upos\n"a;""b""";X\nc;Y\n'),
        ("a.tsv", b'form\tupos\n"a\tX\nc\tY\n'),
        ("a.txt", b"__label__X a b\n__label__X __label__Y c\n"),
        ("a.jsonl", b'{"form": ["a", "b"], "upos": "X Y"}\n{"form": 1, "upos": null}\n'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_tables(name, content):
    def attempt(chance, note):
        note(changed := damaged(content, chance))
        for table in read_tables(
            write(name, changed), DataSection(), Wanted(["form"], ["upos"], True)
        ):
            assert len(table.texts("form")) == len(table.texts("upos")) == len(table.lines)

    survives(150, attempt)


@pytest.mark.parametrize("name", ["a.vec", "a.bin"])
def test_word_vectors(name):
    numbers = np.array([0.5, -1], "<f4").tobytes() if name == "a.bin" else b"0.5 -1"

    def attempt(chance, note):
        note(changed := damaged(b"2 2\nthe %b\ncat %b\n" % (numbers, numbers), chance))
        vectors = [vector for _, vector in read_vectors(write(name, changed), bool)]
        assert len(set(map(len, vectors))) <= 1
        assert np.isfinite(vectors).all()

    survives(200, attempt)


def full_config(kind):
    keys = plain_config(kind, rows=8, max_steps=1, clip_grad_norm=1, scheduler={"name": "Noam"})
    return json.loads(json.dumps(keys, default=str))


@pytest.mark.parametrize("kind", KINDS)
def test_mutated_configs(kind, cli):
    valid = full_config(kind)

    def attempt(chance, note):
        keys, change = mutated(valid, chance)
        note(change)
        return cli("train", "--conf", write("a.json", keys | {"output": "run"}), "--force").status

    survives(25, attempt)


def test_overrides():
    valid = full_config("tagging")
    forms = [valid, load_config(valid).as_json()]

    def attempt(chance, note):
        form = chance.choice(forms)
        path = chance.choice(list(places_in(form)))
        other = at(valid, chance.choice(list(places_in(valid))))
        value = json.dumps(chance.choice([other, nearby(at(form, path), chance)]))
        override = f"{'.'.join(map(str, path))}={value}".encode()
        override = damaged(override, chance) if chance.random() < 0.4 else override
        note(override)
        check_settings(config := load_config(valid, [os.fsdecode(override)]))
        check_before_reading(plan := plan_of(config))
        set_up(plan)

    survives(100, attempt)


def test_the_translator(cli):
    encoders = [block("bq", "BiLSTM", "q", hidden_dim=4), block("ca", "Conv", "a", window_size=3)]
    pools = [block("pq", "Pooling", "bq", pool_type="max"), block("pa", "Pooling", "ca")]
    valid = project(*encoders, *pools, block("both", "Concat2D", "pq pa"), output("both"))

    def attempt(chance, note):
        keys, change = mutated(valid, chance)
        note(change)
        return cli("convert", "--conf", write("a.json", keys)).status

    assert cli("convert", "--conf", write("a.json", valid)).status == 0
    survives(80, attempt)


@pytest.mark.parametrize("name", [*KINDS, "side_columns", "pretrained", "lexical", "few_shot"])
def test_edited_models(name, cli):
    stored = stored_fixture(name)
    rows = write("rows.json", json.loads(stored.with_suffix(".json").read_bytes())["rows"])

    def attempt(chance, note):
        shutil.copytree(stored, "model", dirs_exist_ok=True)
        path = Path("model", chance.choice(["model.json", "model.json", "vocabularies.json"]))
        content, change = mutated(json.loads(path.read_bytes()), chance)
        note(change)
        write(path, content)
        return cli("predict", "--model", "model", "--data", rows).status

    survives(25, attempt)


def test_candidates(cli):
    content = b'answer,page\n"Open at 9, shut at 5",1\nCards come in a week,2\n'
    asked, model = write("asked.tsv", "question\nwhen do you open\n"), stored_fixture("lexical")

    def attempt(chance, note):
        note(changed := damaged(content, chance))
        faq = write("faq.csv", changed)
        return cli("predict", "--model", model, "--data", asked, "--candidates", faq).status

    survives(80, attempt)


@pytest.mark.parametrize("name", ["texts.csv", "suspects.csv", "answers.jsonl"])
def test_what_label_reads(name):
    key = (task := Task("classes", "tag", "text")).key_of("a red fox")
    events = [
        {"format_version": 3, "kind": "classes", "target": "tag", "input": "text"},
        {"id": "1", "tab": "a", "do": "answer", "key": key, "answer": ["fox"]}
        | {"text": "a red fox", "random": False},
        {"id": "2", "tab": "a", "do": "rename", "label": "fox", "to": "dog"},
        {"id": "3", "tab": "a", "do": "skip", "key": key},
        {"id": "4", "tab": "a", "do": "undo", "of": "3"},
    ]
    files = {
        "texts.csv": b'text,tag\na red fox,\n"an owl, asleep",bird\n',
        "suspects.csv": b"text,suggested,suspicion\n" + 9 * b"a red fox,bird,0.9\n",
        "answers.jsonl": "".join(json.dumps(event) + "\n" for event in events).encode(),
    }

    def attempt(chance, note):
        changed = damaged(files[name], chance)
        if name == "answers.jsonl" and chance.random() < 0.7:
            changed = "".join(json.dumps(own) + "\n" for own in mutated(events, chance)[0]).encode()
        note(changed)
        texts, suspects, answers = (write(*pair) for pair in (files | {name: changed}).items())
        pool = Pool(texts, DataSection(), task)
        session = Session(pool, journal := Journal(answers), pool.suspects(suspects))
        Results(Path("out.tsv"), journal, [], force=True, raw=False).write(session)

    survives(150, attempt)


def test_a_number_that_overflows_is_refused_in_word_vectors():
    with pytest.raises(UserError, match=r"a\.vec:1: this vector is not finite"):
        list(read_vectors(write("a.vec", "cat 1e60\n"), bool))
