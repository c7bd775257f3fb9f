"""Files as tools and people shape them: `init` finds the rows, and training reads them."""

import json
from pathlib import Path

import pandas as pd
import pytest

from learningmachine.config.loader import load_config
from learningmachine.data.tables.paths import cell_at, parse_path, spell_path
from learningmachine.dataset.builder import with_candidates_of
from learningmachine.model.corpus import read_labelled
from learningmachine.model.processor import Processor
from tests.support import read_tsv, write, write_lines

_SAYINGS = {
    "billing": "I was charged twice for the {}, thanks",
    "delivery": "the parcel with my {} never came",
    "repair": "the switch on the {} is broken",
}
_THINGS = "kettle lamp toaster blender heater fan radio clock mixer drill iron torch".split()  # noqa: SIM905
ROWS = [(saying.format(thing), team) for thing in _THINGS for team, saying in _SAYINGS.items()]
OBJECTS = [{"text": text, "label": label} for text, label in ROWS]
BY_TEAM = {team: [text for text, label in ROWS if label == team] for team in _SAYINGS}


def chat(text, label, speaker="role", said="content", names=("user", "assistant")):
    turns = zip(("system", *names), ("Name the team for this.", text, label), strict=True)
    return [{speaker: name, said: words} for name, words in turns]


def survey(*header_lines):
    rows = [
        f'2025-03-01 10:{n:02}:00,R_{n},"{text}",{label}' for n, (text, label) in enumerate(ROWS)
    ]
    return "\n".join(["StartDate,ResponseId,Q1,label", *header_lines, *rows])


def as_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


ARGILLA = [
    {"text": text, "label": [{"user_id": "u", "value": label, "status": status}]}
    for text, label, status in [
        ("is this one any good", "repair", "discarded"),
        *((*row, "submitted") for row in ROWS),
    ]
]
CHATS = [{"label": chat(*row)} for row in ROWS]
QUESTIONS = "Start Date,Response ID,What went wrong?,Which team?"
FILES = {
    "intents.json": {
        "intents": [
            {"label": t, "patterns": p, "responses": ["We will see to it."]}
            for t, p in BY_TEAM.items()
        ]
    },
    "classes.json": [
        {"label": team, "examples": [{"text": t} for t in texts]} for team, texts in BY_TEAM.items()
    ],
    "classes.jsonl": as_lines(
        {"label": team, "examples": texts} for team, texts in BY_TEAM.items()
    ),
    "deep.json": {"version": 2, "data": {"meta": [{"by": "us"}], "items": OBJECTS}},
    "by_label.json": BY_TEAM,
    "by_id.json": {f"t{n}": row for n, row in enumerate(OBJECTS)},
    "pairs.json": {"rows": [[label, text] for text, label in ROWS]},
    "pandas.json": pd.DataFrame(OBJECTS).to_json(),
    "columns.json": pd.DataFrame(OBJECTS).to_dict("list"),
    "dialogues.jsonl": as_lines({"id": n, "turns": OBJECTS[n : n + 2]} for n in range(0, 36, 2)),
    "lines.json": as_lines(OBJECTS),
    "list.jsonl": OBJECTS,
    "chat.jsonl": as_lines(CHATS),
    "chat.csv": pd.DataFrame(CHATS).to_csv(index=False),
    "parts.jsonl": as_lines(
        {"label": chat(*([{"type": "text", "text": c}] for c in row))} for row in ROWS
    ),
    "turns.json": [
        {
            "id": n,
            "turns": [
                {"utterance": t, "frames": [{"state": {"label": label}}]}
                for t, label in ROWS[n : n + 3]
            ],
        }
        for n in range(0, 36, 3)
    ],
    "suggested.json": [
        {
            "fields": {"text": t},
            "suggestions": {"label": {"value": "repair"}},
            "responses": {"label": [{"value": label}]},
        }
        for t, label in ROWS
    ],
    "sharegpt.json": [{"label": chat(*row, "from", "value", ("human", "gpt"))} for row in ROWS],
    "argilla.jsonl": as_lines(ARGILLA),
    "argilla.csv": pd.DataFrame(ARGILLA).to_csv(sep=";", index=False),
    "records.json": [
        {"fields": {"body": t}, "responses": {"label": [{"value": label, "user_id": "u"}]}}
        for t, label in ROWS
    ],
    "comprehend.jsonl": as_lines(
        {"source": t, "label": {"name": label, "score": 0.9}} for t, label in ROWS
    ),
    "glued.txt": "".join(f"__label__{label},{text}\n" for text, label in ROWS),
    "spaced.txt": "".join(f"__label__{label} , {text}\r\n" for text, label in ROWS),
    "label_first.txt": "".join(f"{label} {text}\n" for text, label in ROWS),
    "qualtrics.csv": survey(QUESTIONS, ",".join(['"{""ImportId"":""x""}"'] * 4)),
    "two_lines.csv": survey(QUESTIONS),
    "monkey.csv": survey(",,Open-Ended Response,Response"),
    "links.csv": pd.DataFrame(OBJECTS)
    .assign(
        link=[f"https://example.org/p/{n * 7919 % 31}x/" for n in range(36)],
        place=[f"{thing.title()} Creek, New South Wales" for thing in _THINGS * 3],
        stems=[" ".join(word[:5] for word in text.lower().split()[1:]) for text, _ in ROWS],
    )
    .to_csv(index=False),
}


def proposed(cli, path, target="label", *flags):
    result = cli("init", path, "--target", target, "--out", "model.yaml", "--force", *flags)
    assert result.status == 0, result.err
    return load_config(Path("model.yaml"))


def rows_in(config, source=None):
    """Each labelled row's only text, and its labels."""
    processor = Processor.for_reading(config)
    (problem,), (name,) = processor.problems.values(), processor.inputs
    found = []
    for rows in read_labelled(source or config.data.train, config.data, processor):
        cells = zip(
            rows.texts(name), rows.table.cells(problem.column), problem.labelled(rows), strict=True
        )
        found += [(text, cell) for text, cell, is_labelled in cells if is_labelled]
    return found


@pytest.mark.parametrize("name", FILES)
def test_the_teams_are_found(cli, name):
    config = proposed(cli, write(name, FILES[name]))
    assert config.targets["label"].problem == "classification"
    assert sorted(rows_in(config)) == sorted(ROWS)


@pytest.mark.parametrize("name", ["intents.json", "chat.jsonl", "by_label.json", "qualtrics.csv"])
def test_the_model_predicts_such_a_file_and_a_plain_one(cli, name):
    column = proposed(cli, write(name, FILES[name])).input_columns[0]
    assert cli("train", "--conf", "model.yaml", "--output", "run").status == 0
    for source in (
        write(f"new/{name}", FILES[name]),
        write("plain.tsv", pd.DataFrame({column: BY_TEAM["repair"] * 3})),
    ):
        assert cli("predict", "--model", "run", "--data", source, "--out", "out.tsv").status == 0
        assert (read_tsv("out.tsv").prediction == "repair").sum() == (
            36 if source.name == "plain.tsv" else 12
        )


def test_splits_under_the_keys_of_one_file(cli, refused):
    sets = {
        "oos_train": OBJECTS[:2],
        "train": OBJECTS[:24],
        "val": OBJECTS[24:30],
        "test": OBJECTS[30:],
    }
    config = proposed(cli, write("all.json", sets))
    assert [len(rows_in(config, path)) for path in config.data.labelled_sets.values()] == [24, 6, 6]
    assert "test" in json.loads(cli("train", "--conf", "model.yaml", "--output", "run").out)
    assert "as in all.json#" in refused("predict", "--model", "run", "--data", "all.json")
    assert cli("predict", "--model", "run", "--data", "all.json#val").out.count("\n") == 7
    assert 'no rows at "dev"' in refused("test", "--model", "run", "--data", "all.json#dev")


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("a.b", [1, 2, 3]),
        ("a[k=x].b", [1, 3]),
        ("a[k=x][-1].b", 3),
        ("a[5].b", None),
        ('"c.d".*', 4),
    ],
)
def test_paths(path, expected):
    value = {"a": [{"k": "x", "b": 1}, {"k": "y", "b": 2}, {"k": "X", "b": 3}], "c.d": {"e": 4}}
    assert cell_at(value, parse_path(path)) == expected and spell_path(parse_path(path)) == path


def test_a_row_with_a_slip_is_no_header_and_a_header_can_be_counted(cli):
    slip = "soon,R_x,where is my order,delivery"
    assert len(rows_in(proposed(cli, write("rows.csv", survey(slip))))) == 37
    assert len(rows_in(proposed(cli, "rows.csv", "label", "--set", "data.header_lines=2"))) == 36


def test_commas_between_fasttext_labels(cli):
    lines = [
        f"__label__{label}{', __label__urgent' if n % 2 else ''} {text}\n"
        for n, (text, label) in enumerate(ROWS)
    ]
    rows = rows_in(proposed(cli, write("rows.txt", "".join(lines))))
    assert rows[:2] == [ROWS[0], (ROWS[1][0], ["delivery", "urgent"])]


def test_single_quotes(cli, refused):
    rows = [
        (f'{text}; it\'s "urgent"' if n % 4 == 0 else text, label)
        for n, (text, label) in enumerate(ROWS)
    ]
    quoted = (
        f"{label};'{text.replace(chr(39), chr(39) * 2)}'" if ";" in text else f"{label};{text}"
        for text, label in rows
    )
    path = write("rows.csv", "\n".join(quoted))
    assert rows_in(proposed(cli, path, "label", "--set", "data.columns=[label,text]")) == rows
    assert "`data.quoting: single`" in refused(
        "train", "--conf", "model.yaml", "--set", "data.quoting=auto"
    )


def test_codes_that_have_names_are_classes(cli):
    table = pd.DataFrame(
        {"label": [100 + 3 * (n // 3) for n in range(36)], "text": [t for t, _ in ROWS]}
    )
    config = proposed(
        cli, write("rows.tsv", table.assign(name=[t for t in _THINGS for _ in "abc"]))
    )
    assert (config.targets["label"].problem, config.input_columns) == ("classification", ["text"])


@pytest.mark.parametrize(
    ("tick", "cross"), [("1", ""), ("x", ""), ("TRUE", "FALSE"), ("1.0", "0.0"), ("Yes please", "")]
)
def test_ticked_columns(cli, refused, tick, cross):
    marks = {team: [tick if label == team else cross for _, label in ROWS] for team in _SAYINGS}
    table = pd.DataFrame({"text": [text for text, _ in ROWS]} | marks)
    target = {"column": "teams", "from_columns": list(_SAYINGS)}
    config = {
        "problem": "classification",
        "data": {"train": write("rows.tsv", table)},
        "inputs": ["text"],
        "target": target,
    }
    assert rows_in(load_config(config)) == [(text, [label]) for text, label in ROWS]
    if tick in "1x":
        assert len(rows_in(proposed(cli, "rows.tsv", "billing"))) == 36
        assert "from_columns: [billing, delivery, repair]" in Path("model.yaml").read_text()
        assert (
            cli("train", "--conf", "model.yaml", "--set", "metrics=[f1]", "--output", "a").status
            == 0
        )
    table.loc[4, "repair"] = "unsure"
    write("rows.tsv", table)
    assert 'column "repair" holds' in refused("train", "--conf", write("model.json", config))


def spans_read(config):
    processor = Processor.for_reading(config)
    (rows,), (problem,) = (
        read_labelled(config.data.train, config.data, processor),
        processor.problems.values(),
    )
    pairs = zip(rows.texts("text"), problem._spans(rows), strict=True)
    return [text[span.start : span.end] for text, spans in pairs for span in spans]


def test_offsets_as_pairs_and_with_crlf_as_one(cli, refused):
    texts = [f"Good day,\nDear all,\nsend a {thing} soon" for thing in _THINGS]
    spans = [[{"type": "ITEM", "span": [27, 27 + len(thing)]}] for thing in _THINGS]
    for line_end in ("\n", "\r\n"):
        rows = [
            {"text": text.replace("\n", line_end), "label": s}
            for text, s in zip(texts, spans, strict=True)
        ]
        assert spans_read(proposed(cli, write_lines("rows.jsonl", rows))) == _THINGS
    assert "`crlf_as_one: true`" in refused(
        "train", "--conf", "model.yaml", "--set", "target.crlf_as_one=null"
    )


@pytest.mark.parametrize("as_lists", [False, True])
def test_triplets_are_retrieval_with_their_negatives(cli, as_lists):
    rows = [
        {
            "query": text,
            "pos": f"Ask the {label} team about {text[-12:]}.",
            "neg": f"We do not sell item {n}.",
        }
        for n, (text, label) in enumerate(ROWS)
    ]
    if as_lists:
        rows = [
            row | {"pos": [row["pos"], f"{row['pos']} Thanks."], "neg": [row["neg"]]}
            for row in rows
        ]
    config = proposed(cli, write_lines("rows.jsonl", rows), "pos")
    assert (config.targets["pos"].problem, config.input_columns) == ("retrieval", ["query"])
    assert len(rows_in(config)) == (72 if as_lists else 36)
    processor = with_candidates_of(config, Processor.for_reading(config))
    (read,) = read_labelled(config.data.train, config.data, processor)
    assert (
        processor.problems["pos"].hard_negatives(read, [[]] * len(read))[-1]
        == "We do not sell item 35."
    )


def test_webanno_is_refused_by_name(refused):
    path = write(
        "rows.tsv", "#FORMAT=WebAnno TSV 3.3\n\n#Text=Go .\n1-1\t0-2\tGo\t_\n1-2\t3-4\t.\t_\n"
    )
    assert "export entities as CoNLL 2002" in refused("init", path, "--target", "value")


def test_spaces_between_quoted_cells(refused):
    data = {"train": write("rows.txt", '"text" "label"\n"a b" "x"\n"c" "y"\n'), "separator": " "}
    config = {"problem": "classification", "data": data, "inputs": ["text"], "target": "label"}
    assert rows_in(load_config(config)) == [("a b", "x"), ("c", "y")]
    write("rows.txt", "text label\nhello there x\nc y\n")
    assert "has 3 cells" in refused("train", "--conf", write("model.json", config))


def classes_in(config):
    processor = Processor.for_reading(config)
    (rows,) = read_labelled(config.data.train, config.data, processor)
    return next(iter(processor.problems.values())).strata(rows)


@pytest.mark.parametrize(
    ("name", "content", "target"),
    [
        (
            "adjacent.csv",
            pd.DataFrame(
                {
                    "id": n // 3,
                    "text": ROWS[n // 3][0],
                    "worker": f"W{n % 3}",
                    "label": ROWS[(n // 3 + n % 3 // 2) % 36][1],
                }
                for n in range(108)
            ).to_csv(index=False),
            "label",
        ),
        (
            "by_id.json",
            {
                f"p{n}": {
                    "annotators": [{"label": label, "annotator_id": k} for k in range(3)],
                    "tokens": text.split(),
                }
                for n, (text, label) in enumerate(ROWS)
            },
            "label",
        ),
        (
            "flat.jsonl",
            as_lines(
                {
                    "text": text,
                    "q.responses": ["x", "x", label],
                    "q.responses.status": ["discarded", "draft", "submitted"],
                }
                for text, label in ROWS
            ),
            "q.responses",
        ),
        (
            "fragments.json",
            [
                {
                    "name": team,
                    "says": [{"data": [{"text": t[:11] + " "}, {"text": t[11:]}]} for t in texts],
                }
                for team, texts in BY_TEAM.items()
            ],
            "name",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_each_text_is_one_row(cli, name, content, target):
    assert sorted(classes_in(proposed(cli, write(name, content), target))) == sorted(
        label for _, label in ROWS
    )


def test_the_boxes_of_a_survey_are_named_by_their_options():
    lines = ["Id,What went wrong?,Which teams?,,", ",Open-Ended Response,billing,delivery,repair"]
    for n, (text, label) in enumerate(ROWS):
        lines.append(
            f'{n},"{text}",' + ",".join(team if team == label else "" for team in _SAYINGS)
        )
    config = {"problem": "classification", "data": {"train": write("rows.csv", "\n".join(lines))}}
    config |= {
        "inputs": ["What went wrong?"],
        "target": {"column": "y", "from_columns": list(_SAYINGS)},
    }
    assert rows_in(load_config(config)) == [(text, [label]) for text, label in ROWS]


def test_na_among_numbers_is_no_vote():
    data = {"train": write("rows.csv", "text,ann,bo,cy\na,NA,NA,1\nb,0,0,NA\n")}
    config = {"problem": "classification", "data": data, "inputs": ["text"]}
    target = {"column": "y", "raters": ["ann", "bo", "cy"]}
    assert classes_in(load_config(config | {"target": target})) == ["1", "0"]
