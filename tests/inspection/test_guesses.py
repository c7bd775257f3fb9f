"""What `init` makes of tables of awkward shapes."""

import random

import pandas as pd
import pytest
import yaml

from learningmachine import UserError
from learningmachine.config.loader import load_config
from learningmachine.config.writer import config_text
from learningmachine.data.tables.table import Table
from learningmachine.inspection import sample as sampling
from learningmachine.inspection.proposal import propose
from learningmachine.model.corpus import read_train
from tests.support import sample, unfitted, write, write_lines

REQUESTS = sample("classification")[:120]
INTENTS = sorted(set(REQUESTS.intent))
IDS = REQUESTS.intent.map(INTENTS.index).tolist()


def proposed(content, target="y", name="a.jsonl", problem=None):
    """The config's text. A mapping holds columns to put beside the requests."""
    if isinstance(content, dict):
        content = pd.DataFrame({"text": REQUESTS.text, **content})
    if isinstance(content, pd.DataFrame):
        content = (
            content.to_csv()
            if name.endswith("csv")
            else content.to_json(orient="records", lines=True)
        )
    config, comments = propose(write(name, content), [target], problem, {})
    load_config(config)
    return config_text(config, None, comments)


def config(*arguments, **keys):
    return yaml.safe_load(proposed(*arguments, **keys))


def noise(draw):
    chance = random.Random(1)
    return [draw(chance) for _ in IDS]


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv"])
@pytest.mark.parametrize(
    "cell",
    [
        lambda n: [INTENTS[n], INTENTS[0]][: 1 + (n > 2)],
        lambda n: [int(n == 1), int(n > 1), int(n > 2)],
        lambda n: (int(n == 1), int(n > 1), int(n > 2)),
        lambda n: {"a": float(n > 1), "b": float(n > 2)},
        lambda n: [n, 7][: 1 + (n > 2)],
        lambda n: f"{n % 2} {n // 2 % 2} 1",
        lambda n: ["a", "b", "a#b", "c", "b#c"][n],
    ],
)
def test_several_labels(cell, name):
    found = config({"y": list(map(cell, IDS))}, name=name)
    assert (found["problem"], found["target"]["multi_label"]) == ("classification", True)


@pytest.mark.parametrize(
    ("cell", "kind"),
    [
        (lambda c: [c.random(), c.random()], "a list of numbers"),
        (lambda c: {"by": {"x": c.random(), "y": c.random()}}, "a mapping"),
        (lambda c: [{"head": c.random(), "tail": c.random()}], "a list of mappings"),
        (lambda c: f"faq-{c.getrandbits(30):x}7", "too few rows for each"),
    ],
)
def test_what_no_problem_takes_is_refused_by_name(cell, kind):
    with pytest.raises(UserError, match=kind):
        proposed({"y": noise(cell)})


@pytest.mark.parametrize("spell", ["faq-{}".format, "FAQ entry{}".format, int])
def test_ids_of_answers_are_classes(spell):
    ids = [spell(1000 + row // 2) for row in range(len(IDS))]
    assert config({"answer_id": ids}, "answer_id")["problem"] == "classification"


def test_seq2seq_takes_one_source_and_lists_the_others_to_uncomment():
    words = REQUESTS.text.str.split()
    text = proposed({"y": words.str[::-1].str.join(" "), "loud": REQUESTS.text.str.upper()})
    assert (yaml.safe_load(text)["problem"], yaml.safe_load(text)["inputs"]) == (
        "seq2seq",
        {"text": {}},
    )
    assert list(yaml.safe_load(text.replace("# loud", "loud"))["inputs"]) == ["text", "loud"]


@pytest.mark.parametrize(
    ("lead", "start", "options"),
    [("", 0, {}), ("🦊 ", 2, {"offsets": "characters"}), ("🦊 ", 3, {"offsets": "utf16"})],
)
def test_spans_and_the_unit_of_their_offsets(lead, start, options):
    spans = [[[start, start + text.index(" "), "A"]] for text in REQUESTS.text]
    found = config({"note": "a note of no use", "text": lead + REQUESTS.text, "y": spans})
    assert (found["problem"], list(found["inputs"])) == ("spans", ["text"])
    assert found["target"] == ({"column": "y", **options} if options else "y")


def sentences(line, between="\n"):
    pairs = zip(REQUESTS.text.str.split(), REQUESTS.slots.str.split(), strict=True)
    return between.join(
        "".join(line(row, n, *own) + "\n" for n, own in enumerate(zip(*pair, strict=True), 1))
        for row, pair in enumerate(pairs)
    )


@pytest.mark.parametrize(
    ("name", "content", "data"),
    [
        ("a.txt", sentences(lambda row, n, word, tag: f"{word} {tag}"), {"format": "conll"}),
        (
            "a.conll",
            sentences(lambda row, n, word, tag: f"{word} {len(word) % 2} {tag}"),
            {"columns": ["tokens", "column2", "y"]},
        ),
        (
            "a.csv",
            "s,tokens,y\n"
            + sentences(lambda row, n, w, tag: f"{row if n == 1 else ''},{w},{tag}", ""),
            {"sentence_column": "s"},
        ),
    ],
    ids=["txt", "conll", "csv"],
)
def test_a_word_a_line_is_tagged_from_the_words(name, content, data):
    found = config(content, name=name)
    assert (found["problem"], list(found["inputs"])) == ("tagging", ["tokens"])
    assert found["data"] == {"train": name, **data}


def test_conll_with_no_blank_line():
    with pytest.raises(UserError, match="This file is one sentence: it has no blank lines"):
        proposed(sentences(lambda row, n, word, tag: f"{word} {tag}", ""), name="a.conll")


def test_the_other_fields_of_conllu_are_no_inputs():
    lines = sentences(lambda row, n, w, tag: f"{n}\t{w}\t{w[:2]}\t{tag}\t{tag.lower()}" + "\t_" * 5)
    text = proposed(lines, "upos", "a.conllu")
    assert list(yaml.safe_load(text)["inputs"]) == ["form"]
    assert 'Left out "xpos": it gives "upos" away' in text


def votes():
    """Each class has a count, and the largest wins."""
    counts = noise(lambda c: c.sample(range(30), 3))
    columns = {name: [own[n] for own in counts] for n, name in enumerate("abc")}
    return columns | {"y": ["abc"[own.index(max(own))] for own in counts]}


def amounts():
    a, b = zip(*noise(lambda c: (c.uniform(0, 9), c.uniform(0, 9))), strict=True)
    return {"a": a, "b": b, "y": [100 + one + other for one, other in zip(a, b, strict=True)]}


@pytest.mark.parametrize(
    ("columns", "reason"),
    [
        ({"a": [f"desk {'vwxyz'[n]}" for n in IDS]}, 'gives "y" away'),
        (
            {"a": [None if n or row % 3 == 0 else "late" for row, n in enumerate(IDS)]},
            "is filled only",
        ),
        ({"a": [row % 7 + 1 if n else 0 for row, n in enumerate(IDS)]}, "gives away where"),
        ({"a": REQUESTS.text + ", so about " + REQUESTS.intent}, 'spells "y" out'),
        (votes(), 'gives "y" away, together with "b", "c"'),
        (amounts(), 'gives "y" away, together with "b"'),
    ],
    ids=range(6),
)
def test_leaks_are_left_out(columns, reason):
    text = proposed({"y": REQUESTS.intent, **columns})
    assert list(yaml.safe_load(text)["inputs"]) == ["text"]
    assert f'Left out "a": it {reason}' in text


def test_a_price_that_helps_is_taken_and_other_labels_are_not():
    price = [
        round(10 * n + luck, 2)
        for n, luck in zip(IDS, noise(lambda c: c.gauss(50, 7)), strict=True)
    ]
    columns = {"price": ["n/a", *price[1:]], "y": [int(n > 1) for n in IDS]}
    columns |= {
        "other": [int(n > 2) for n in IDS],
        "hash": noise(lambda c: c.randint(-(2**31), 2**31)),
    }
    text = proposed(columns)
    assert yaml.safe_load(text)["inputs"] == {"text": {}, "price": {"type": "number"}}
    assert "away" not in text
    assert "# other: {type: number}" in text
    assert 'Left out "hash": it looks like an id' in text


def with_spans(start, end):
    names = noise(lambda c: c.choice(["Ada", "Linus", "Grace"]))
    texts = [f"Ask {name} about order {n} today" for n, name in enumerate(names)]
    return {"text": texts, "y": [[[4 + start, 4 + len(name) + end, "P"]] for name in names]}


def test_offsets_that_are_off_by_one_are_noticed():
    config = yaml.safe_load(proposed(with_spans(0, -1)))
    assert (config["inputs"], config["target"]["inclusive_end"]) == (["text"], True)
    with pytest.raises(UserError, match="only if they count from 1"):
        proposed(with_spans(1, 1))


@pytest.mark.parametrize("form", ["{} {}", "{{{},{}}}"])
def test_labels_between_spaces_or_in_braces_are_several(form):
    alone = "{{{}}}" if "," in form else "{}"
    cells = [alone.format(name) for name in "abc"] + [form.format("a", "b"), form.format("b", "c")]
    assert "several of 3 labels" in proposed({"y": [cells[n] for n in IDS]})


def test_tags_with_no_sentences_are_no_classes():
    with pytest.raises(UserError, match="no column tells the sentences apart"):
        proposed({"text": [f"w{n}" for n in IDS], "y": ["O" if n else "B-X" for n in IDS]})


@pytest.mark.parametrize(
    ("rare", "target"), [("b", "y"), (["a", "b"], {"column": "y", "multi_label": True})]
)
def test_a_rare_class_is_seen_anywhere_in_a_long_file(rare, target, monkeypatch):
    monkeypatch.setattr("learningmachine.data.tables.reader.CHUNK_ROWS", 50)
    monkeypatch.setattr(sampling, "_MOST_ROWS", 100)
    rows = pd.DataFrame({"text": REQUESTS.text.tolist() * 20, "y": ["a"] * 2399 + [rare]})
    assert config(rows)["target"] == target


def test_the_sample_is_bounded_and_comes_from_the_whole_file(monkeypatch):
    monkeypatch.setattr(sampling, "_MOST_CHARACTERS", 2000)
    chunks = (range(start, start + 500) for start in range(0, 10_000, 500))
    tables = (Table("", ["text", "y"], [["ten chars!"] * 500, [*n]], [*n]) for n in chunks)
    numbers = sampling.sample_of(tables, ["y"]).cells("y")
    assert numbers == sorted(numbers)
    assert 190 < len(numbers) <= 200
    assert 70 < sum(number >= 5000 for number in numbers) < 130


def test_a_row_of_totals_is_no_amount():
    prices = noise(lambda c: c.randint(10, 99))
    rows = pd.DataFrame({"text": [*REQUESTS.text, "Yhteensä"], "y": [*prices, sum(prices)]})
    assert f"numbers from {min(prices)} to {max(prices)}." in proposed(rows)


def twice(name, values, agreement):
    """Each text has two rows, whose labels are the same with this chance, and else random."""
    chance, rows = random.Random(0), []
    for text in REQUESTS.text:
        first = chance.choice("+-")
        labels = first, first if chance.random() < agreement else chance.choice("+-")
        pairs = zip(chance.sample(values, 2), labels, strict=True)
        rows += [{"text": f"{text}: food, price", name: value, "y": y} for value, y in pairs]
    return pd.DataFrame(rows)


@pytest.mark.parametrize(
    ("name", "values", "agreement", "is_input"),
    [
        ("aspect", ["ambience", "staff", "menu"], 0.6, True),
        ("aspect", [0, 1, 2], 0.6, True),
        ("Merkmal", ["food", "price"], 0.6, True),
        ("Merkmal", ["ambience", "staff", "menu"], 0, True),
        ("annotator", ["anna", "ben"], 0, False),
        ("annotation_id", range(10_000), 0, False),
        ("Person", [1, 2, 3], 0, False),
        ("Person", ["anna", "ben"], 0.6, False),
    ],
)
def test_what_a_label_is_about_is_an_input_and_who_gave_it_is_not(
    name, values, agreement, is_input
):
    inputs = config(twice(name, values, agreement))["inputs"]
    assert list(inputs) == (["text", name] if is_input else ["text"])


def test_a_written_answer_in_a_list_is_a_text():
    answers = REQUESTS.text.str.upper().tolist()
    found = config({"y": [[answer] for answer in answers[:-2]] + [answers[-2:], []]})
    assert (found["problem"], found["target"]) == ("seq2seq", "y")
    processor = unfitted(found)
    (rows,) = read_train(load_config(found).data, processor)
    assert processor.problems["y"].gold(rows) == [*map(str.split, answers[:-1]), []]


@pytest.mark.parametrize(("tool", "every"), [({}, 2), ({"_task_hash": 7}, 1)])
def test_a_key_that_rows_lack_or_that_prodigy_shows_is_no_input(tool, every):
    rows = [{"text": text, "y": y, **tool} for text, y in zip(REQUESTS.text, IDS, strict=True)]
    for row in rows[::every]:
        row["html"] = f"<p class='big and bold'>Please read this: {row['text']}</p>"
    assert propose(write_lines("a.jsonl", rows), ["y"], None, {}).config["inputs"] == ["text"]


def test_rows_that_lack_the_only_text_are_refused():
    rows = [{"y": 0}, *({"text": t, "y": y} for t, y in zip(REQUESTS.text, IDS, strict=True))]
    with pytest.raises(UserError, match=r'lack the key "text".*bad_rows=skip'):
        propose(path := write_lines("a.jsonl", rows), ["y"], None, {})
    assert propose(path, ["y"], None, {"bad_rows": "skip"}).config["inputs"] == ["text"]
