"""Files as annotation tools and other trainers write them give the ordinary table."""

import json
from pathlib import Path

import pandas as pd
import pytest

from learningmachine import UserError
from learningmachine.config.sections import DataSection
from learningmachine.data.formats.conll import DOCUMENT
from learningmachine.data.formats.sheet import Wanted
from learningmachine.data.tables.cells import parse_cell
from learningmachine.data.tables.reader import read_tables
from learningmachine.files import digest_of
from tests.support import write, write_lines


def table(path, inputs=("text",), labels=("label",), **settings):
    (only,) = read_tables(Path(path), DataSection(**settings), Wanted([*inputs], [*labels], True))
    return only


def rows(path, inputs=("text",), labels=("label",), **settings):
    read = table(path, inputs, labels, **settings)
    assert not read.faults
    return list(zip(*map(read.cells, [*inputs, *labels]), strict=True))


def covered(text, spans):
    return [(text[span["start"] : span["end"]], span["label"]) for span in spans]


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ('["a", "b"]', ["a", "b"]),
        ("['a', \"it's\"]", ["a", "it's"]),
        ("['a b' 'c'\n 'd']", ["a b", "c", "d"]),
        ("[1 0 0]", [1, 0, 0]),
        ("[1. 0.]", [1, 0]),
        ("(1, 0)", [1, 0]),
        ("[np.str_('a')]", ["a"]),
        ("{'text': array(['a'], dtype=object)}", {"text": ["a"]}),
        ("[(0, 3, 'PER')]", [[0, 3, "PER"]]),
        *((text, text) for text in ("[sic] it", "(1)", "[1] Smith", "[1 + 1]", "{'a': print(1)}")),
    ],
)
def test_a_cell_that_spells_a_structure_is_one(cell, value):
    assert parse_cell(cell) == value


def test_fasttext_lines():
    path = write("a.train", "__label__a\xa0one two\r\n\nthree __label__a __label__b\nx__label__c\n")
    assert rows(path) == [("one two", "a"), ("three", ["a", "b"]), ("x__label__c", "")]


def test_a_folder_for_each_class(caplog):
    for name in ("good/1.txt", "good/old/2", "bad/3.txt", "bad/.DS_Store", "README"):
        write(f"all/reviews/{name}", f"In {name[-5:]}\n")
    expected = [("In 3.txt", "bad"), ("In 1.txt", "good"), ("In old/2", "good")]
    assert rows("all/reviews") == expected
    assert '1 file in no class\'s folder, such as "README"' in caplog.text
    Path("all/reviews/README").unlink()
    assert rows("all", ["review"], ["mood"]) == expected
    before = digest_of([Path("all")])
    Path("all/reviews/bad").rename("all/reviews/awful")
    assert digest_of([Path("all")]) != before


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a.csv", "b.csv"], r"holds tables.*\*\.csv"),
        (["a.txt"], "no folder in it holds texts"),
        (["train/a/1.txt", "test/a/1.txt"], "no folder in it holds texts"),
    ],
)
def test_other_folders_are_refused(names, message):
    for name in names:
        write(f"all/{name}", "text")
    with pytest.raises(UserError, match=message):
        rows("all")


@pytest.mark.parametrize(("end", "shift"), [("\n", 0), ("\r\n", 1), ("\r\n", 0)])
def test_brat(end, shift):
    write("brat/a.txt", f"🦊 Ada left{end}North and South Asia")
    lines = [
        "T1\tPER 2 5\tAda",
        f"T2\tLOC {11 + shift} {16 + shift};{27 + shift} {31 + shift}\tNorth Asia",
        f"T3\tLOC {21 + shift} {31 + shift}\tSouth Asia",
        "R1\tFrom Arg1:T1 Arg2:T2",
        "#1\tAnnotatorNotes T1\tSure?",
    ]
    write("brat/a.ann", end.join(lines))
    ((text, spans),) = rows("brat", labels=["spans"])
    places = [(name, "LOC") for name in ("North", "Asia", "South Asia")]
    assert covered(text, spans) == [("Ada", "PER"), *places]
    write("brat/a.ann", "T1\tPER 2 5\tAda\nT2\tPER 3 6\tAda\n")
    (mistake,) = table("brat", labels=["spans"]).mistakes({})
    assert mistake.startswith(f"{Path('brat/a.ann')}:2: ")


RASA = """\
version: "3.1"
nlu:
- intent: no
  examples: |
    - not to [NYC](city:New York) or [Rome]{"entity": "city", "role": "to"}
    - [Ada][{"entity": "name"}, {"entity": "guest"}] said [so]
- synonym: New York
  examples: |
    - NYC
- intent: faq/hours
  examples:
  - text: |
      open on [Monday](day)?
    metadata: {mood: calm}
"""


def test_rasa():
    read = rows(write("nlu.yml", RASA), labels=["intent", "spans"])
    assert [(text, intent, covered(text, spans)) for text, intent, spans in read] == [
        ("not to NYC or Rome", "no", [("NYC", "city"), ("Rome", "city")]),
        ("Ada said [so]", "no", [("Ada", "name"), ("Ada", "guest")]),
        ("open on Monday?", "faq/hours", [("Monday", "day")]),
    ]
    assert table("nlu.yml").lines == [5, 6, 12]
    assert table(write("nlu.yml", RASA.replace('"entity": "city"', "city"))).faults[0].line == 5
    with pytest.raises(UserError, match="Rasa's training data"):
        table(write("model.yaml", "problem: tagging"))


def task(text, *annotations):
    return {"id": 1, "data": {"text": text}, "annotations": list(annotations)}


def result(name, kind, value, **keys):
    return {"result": [{"from_name": name, "type": kind, "value": value}], **keys}


def test_label_studio():
    good, bad = ({"choices": [mood]} for mood in ("good", "bad"))
    tasks = [
        task("a", result("mood", "choices", bad), result("mood", "choices", good)),
        task(
            "b", result("mood", "choices", bad, ground_truth=True), result("mood", "choices", good)
        ),
        task("c", result("mood", "choices", good, was_cancelled=True)),
    ]
    expected = [("a", "good"), ("b", "bad"), ("c", None)]
    assert rows(write("a.json", tasks)) == rows("a.json", labels=["mood"]) == expected
    span = {"start": 0, "end": 3, "text": "Ada"}
    tasks.append(task("Ada", result("names", "labels", span | {"labels": ["PER"]})))
    read = table(write("a.json", tasks), labels=["names"])
    assert read.header == ["id", "text", "mood", "names"]
    assert read.cells("names") == [[], [], None, [span | {"label": "PER"}]]


def test_what_prodigy_rejects_or_ignores_is_no_label():
    spans = [{"start": 0, "end": 1, "label": "X"}]
    given = [{"spans": spans, "answer": answer} for answer in ("accept", "reject", "ignore")]
    given.append({"answer": "accept"})
    path = write_lines("a.jsonl", [{"text": "a", "_task_hash": 1} | row for row in given])
    assert table(path, labels=["spans"]).cells("spans") == [spans, None, None, []]
    assert table(path, labels=["answer"]).cells("answer") == ["accept", "reject", None, "accept"]
    other = write_lines("b.jsonl", [{"text": "a", "label": "spam", "answer": "reject"}])
    assert rows(other) == [("a", "spam")]


@pytest.mark.parametrize("ids", [("s1", "", "s2"), ("7", "7", "8")])
def test_a_word_a_row(ids):
    path = write("a.csv", 'id,word,tag\n{},NA,B-X\n{},",",O\n{},New York,B-X\n'.format(*ids))
    read = rows(path, ["word"], ["tag"], sentence_column="id")
    assert read == [("NA ,", "B-X O"), ("New\xa0York", "B-X")]
    sentences = write("b.csv", "word,tag\na b,O O\n")
    assert rows(sentences, ["word"], ["tag"], sentence_column="id") == [("a b", "O O")]
    with pytest.raises(UserError, match='no column "sentence"'):
        table(path, ["word"], ["tag"], sentence_column="sentence", train=Path(path))


def test_conll_has_comments_and_may_have_a_header():
    lines = "tag word\n\n# id = 1\n# a note of ours\nO a\n\n# newdoc id = b\n\nO b\n"
    assert rows(write("a.conll", lines), ["word"], ["tag"]) == [("a", "O"), ("b", "O")]
    lines = "# id = 1\n# O\n1 O\n\n#travel B-X\n# O\n"
    assert rows(write("a.conll", lines)) == [("# 1", "O O"), ("#travel #", "B-X O")]


def as_file(name, cells):
    if name.endswith("xlsx"):
        pd.DataFrame(cells).to_excel(name, header=False, index=False)
        return name
    return write(name, "".join(",".join(map(str, row)) + "\n" for row in cells))


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx"])
def test_headers_that_repeat_lack_names_or_are_rows(name, caplog):
    cells = [["label", "text", ""], ["a", "x", "y"], ["Label", "text", ""], ["b", "z", ""]]
    assert rows(as_file(name, cells)) == [("x", "a"), ("z", "b")]
    assert f"{name}:3: the header comes again" in caplog.text
    assert f"{name}:2: this row has cells in columns with no name" in caplog.text
    with pytest.raises(UserError, match='has no header: "2" on line 3'):
        table(as_file(name, [["a", 0], ["b", 1], ["c", 2], ["d", 1]]), [], ["2"])
    with pytest.raises(UserError, match='has no header: "good" on line 1'):
        table(as_file(name, [["It is a lamp", "good"], ["Fine", "good"]]), [], ["good"])
    assert len(table(as_file(name, [[0, 1], ["a", 1], ["b", 0]]), [], ["1"])) == 2
    titled = [["Exported", "today"], ["text", "label"], ["a", "b"]]
    assert rows(as_file(name, titled)) == [("a", "b")]


def test_a_row_that_is_spelt_like_the_header_gets_its_prediction():
    path = Path(write("a.tsv", "q\ta\nQ\tA\n"))
    assert len(next(read_tables(path, DataSection(), Wanted(["q", "a"], [], False)))) == 1


@pytest.mark.parametrize("end", ["", ","])
def test_a_comma_in_a_text_does_not_shift_the_label_into_an_unnamed_column(end):
    path = write("a.csv", f"text,label,\nx,a{end}\ny,b{end}\nbad, really,a{end}\n")
    assert [fault.line for fault in table(path).faults] == [4]


def test_a_note_beside_a_label_is_no_fault():
    assert rows(write("a.csv", "text,label,\nx,a,\ny,b,\nz,a,sure?\n"))[2] == ("z", "a")


def test_the_parts_of_a_data_set_are_no_classes():
    for name in ("train/good/1.txt", "train/urls.txt", "test/bad/2.txt"):
        write(f"all/{name}", "a")
    with pytest.raises(UserError, match=r"Name one, such as all.train"):
        table("all")


def test_the_pairs_of_spacy():
    path = write("a.json", json.dumps([["Ada", {"entities": [[0, 3, "P"]]}]]))
    assert rows(path, labels=["entities"]) == [("Ada", [[0, 3, "P"]])]


CONLLU = """\
# sent_id = 1
# text = play jazz
1-2\tplayjazz\t_\t_\t_\t_\t_\t_\t_\t_
1\tplay\tplay\tVERB\t_\t_\t0\troot\t_\t_
2\tjazz\tja zz\tNOUN\t_\t_\t1\tobj\t_\tSpaceAfter=No

"""


def test_conll_is_written_back(tagger, cli):
    lines = "-DOCSTART- x O\n\n# id = 1\nplay x O\njazz y O\n\n"
    out = cli("predict", "--model", tagger, "--data", write("a.conll", lines), "--format", "conll")
    written = [line.split("\t")[:4] for line in out.out.split("\n")]
    assert written[:3] == [[line] for line in lines.split("\n")[:3]]
    assert written[3:5] == [["play", "x", "O", "O"], ["jazz", "y", "O", "B-genre"]]


def test_conllu_is_written_back(tagger, cli):
    def predicted(*columns):
        names = [*columns, *(f"c{n}" for n in range(10 - len(columns)))]
        arguments = ["--data", write("a.conllu", CONLLU * 2), "--out", "b.conllu"]
        cli("predict", "--model", tagger, *arguments, "--set", f"data.columns={json.dumps(names)}")
        return Path("b.conllu").read_text()

    in_place = CONLLU.replace("VERB", "O").replace("NOUN", "B-genre")
    assert predicted("id", "text", "lemma", "slots") == in_place * 2
    in_misc = CONLLU.replace("root\t_\t_", "root\t_\tslots=O").replace("=No", "=No|slots=B-genre")
    assert predicted("id", "text") == in_misc * 2
    out = cli(
        "predict", "--model", tagger, "--data", write("a.tsv", "text\nplay\n"), "--format=conllu"
    )
    assert out.out == "1\tplay" + "\t_" * 7 + "\tslots=O\n\n"


@pytest.mark.parametrize("columns", [None, ["text", "pos", "label"]])
@pytest.mark.parametrize("mark", ["-DOCSTART- -X- O\n\n", "-DOCSTART-\n", "# newdoc\n"])
@pytest.mark.parametrize(
    "wanted",
    [Wanted(["text"], ["label"], True, [DOCUMENT]), Wanted(["text"], ["label", DOCUMENT], True)],
)
def test_conll_names_its_documents_when_asked(wanted, mark, columns):
    lines = "a N O\n\n{0}{1} N O\n\nc N B-X\n\n{0}{1} N O\n"
    paths = [Path(write(f"{name}/train.conll", lines.format(mark, name))) for name in "xy"]
    first, second = read_tables(paths, DataSection(columns=columns), wanted)
    assert first.cells("label") == ["O", "O", "B-X", "O"]
    before, one, same, other = first.cells(DOCUMENT)
    assert before == "" != one == same != other
    assert {one, other}.isdisjoint(second.cells(DOCUMENT))
    assert not table(paths[0], columns=columns).has(DOCUMENT)


@pytest.mark.parametrize("name", ["a.tsv", "a.conll"])
@pytest.mark.parametrize("line", ["d1\tword\tO", "d1\tword", "word"])
def test_an_optional_column_may_be_there_or_not_without_a_header(name, line):
    settings = DataSection(columns=["doc", "text", "label"])
    wanted = Wanted(["text"], ["label"], False, ["doc", "text", "elsewhere"])
    (read,) = read_tables(Path(write(name, f"{line}\n")), settings, wanted)
    assert (read.cells("text"), read.faults) == (["word"], [])


def test_the_fasttext_export_of_doccano():
    cells = [
        " unread, so far ",
        "__label__a one, two ",
        '__label__a __label__b she said "no"\n\nand left __comment__check this',
        "__label__b plain __comment__sure?",
    ]
    path = write("all.txt", pd.Series(cells).to_csv(index=False, header=False, lineterminator="\n"))
    assert rows(path) == [
        ("unread, so far", ""),
        ("one, two", "a"),
        ('she said "no"\n\nand left', ["a", "b"]),
        ("plain", "b"),
    ]
    assert table(path).lines == [1, 2, 3, 6]


def test_a_quote_in_fasttext_lines_swallows_no_row():
    path = write("a.txt", '" so __label__a\n__label__b it is "\n" yes " __label__a\n')
    assert rows(path) == [('" so', "a"), ('it is "', "b"), ('" yes "', "a")]


@pytest.mark.parametrize("source", ["bot/data/*.yml", "bot/data", "bot"])
def test_the_examples_are_picked_out_of_a_rasa_project(source):
    write("bot/data/nlu.yml", RASA)
    write("bot/data/rules.yml", 'version: "3.1"\nrules:\n- rule: greet\n  steps: []\n')
    write("bot/data/stories.yml", "stories:\n")
    write("bot/domain.yml", "intents: [no]\n")
    tables = read_tables(Path(source), DataSection(), Wanted(["text"], ["intent"], True))
    assert [cell for one in tables for cell in one.cells("intent")] == ["no", "no", "faq/hours"]


def test_a_task_of_label_studio_reads_alike_whatever_the_others_hold():
    def chose(*labels):
        return task("a", result("topics", "choices", {"choices": list(labels)}))

    tasks = [chose("late"), chose("lost, or stolen"), task("a", {"result": []}), task("a")]
    alone = table(write("a.json", tasks)).cells("label")
    assert alone == ["late", ["lost, or stolen"], [], None]
    assert table(write("a.json", [*tasks, chose("late", "rude")])).cells("label")[:-1] == alone


def test_what_is_not_read_of_label_studio_is_counted(caplog):
    annotation = result("mood", "choices", {"choices": ["good"]})
    annotation["result"].append({"type": "relation", "from_id": "a", "to_id": "b"})
    rows(write("a.json", [task("a", *[annotation] * 3)] * 2))
    (line,) = caplog.messages
    assert "not read: 2 relations and 4 further annotations" in line


def test_spans_in_the_paragraphs_of_label_studio():
    turns = [{"author": "A", "text": "Is Ada in?"}, {"author": "B", "text": "🦊 Ada or Ada"}]
    value = {"start": "1", "end": "1", "startOffset": 10, "endOffset": 13, "text": "Ada"}
    marked = result("names", "paragraphlabels", value | {"paragraphlabels": ["PER"]})
    span = {"start": 20, "end": 23, "text": "Ada", "label": "PER"}
    assert rows(write("a.json", [task(turns, marked)])) == [("Is Ada in?\n🦊 Ada or Ada", [span])]


def test_spans_in_the_hypertext_of_label_studio():
    page = '<p title="AT&amp;T">AT&amp;T or <b>AT&amp;T</b></p>'
    value = {"start": "/p[1]/b[1]/text()[1]", "startOffset": 0, "text": "AT&T", "labels": ["ORG"]}
    placed = result("names", "labels", value | {"globalOffsets": {"start": 8, "end": 12}})
    ((_, (span,)),) = rows(write("a.json", [task(page, placed)]))
    assert (span["start"], span["text"]) == (page.rindex("AT"), "AT&amp;T")
    (fault,) = table(write("a.json", [task(page, result("names", "labels", value))])).faults
    assert "HyperText" in fault.reason


@pytest.mark.parametrize("more", ["", "and so on\n"])
def test_raw_sentences_are_not_taken_for_conll_with_many_fields(more, tagger, cli, refused):
    arguments = (
        "predict",
        "--model",
        tagger,
        "--data",
        write("new.txt", f"play some jazz now\n{more}"),
    )
    assert "--set data.format=text" in refused(*arguments, "--set", "data.format=conll")
    assert "play some jazz now\t" in cli(*arguments, "--set", "data.format=text").out
