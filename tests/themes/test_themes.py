"""The command `themes`."""

import errno
import json
from pathlib import Path

import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from learningmachine.themes import discovery
from learningmachine.themes.names import distinct_names
from tests.support import read_tsv, write
from tests.tiny_models import tiny_model

THINGS = "kettle lamp toaster blender heater fan radio clock mixer drill iron torch".split()  # noqa: SIM905
ENDINGS = ["", ", thanks", " this month", ", any news"]
SAYINGS = {
    "billing": "I was charged twice for the {}",
    "delivery": "the parcel with my {} never came",
    "repair": "the switch on the {} is broken",
}
TICKETS = pd.DataFrame(
    {"text": saying.format(thing) + ending, "team": team}
    for team, saying in SAYINGS.items()
    for thing in THINGS
    for ending in ENDINGS
)
NGRAMS = ("--model", "ngrams")
API = "learningmachine.api.themes"


def themes_of(cli, table, *flags):
    result = cli("themes", write("rows.tsv", table), "--out", "out.tsv", "--force", *flags)
    assert result.status == 0, result.err
    return read_tsv("out.tsv"), result.out


def test_every_row_gets_a_theme_that_is_named_from_its_texts(cli):
    table = pd.concat([TICKETS, pd.DataFrame({"text": [" "], "team": ["none"]})])
    rows, out = themes_of(cli, table, *NGRAMS, "--count", 3)
    assert list(rows) == ["text", "team", "theme", "typicality"]
    assert adjusted_rand_score(rows.team, rows.theme) == 1
    names = dict(zip(rows.team, rows.theme, strict=True))
    assert "charged twice" in names["billing"] and "parcel" in names["delivery"]
    assert names["none"] == "(no text)" and out.startswith("48  ")
    typicality = rows.typicality.astype(float)[:-1]
    assert typicality.min() > 0 and (typicality.groupby(rows.theme[:-1]).max() == 1).all()


def test_neither_the_order_of_the_rows_nor_their_copies_matter(cli):
    first, _ = themes_of(cli, TICKETS, *NGRAMS)
    again, _ = themes_of(cli, pd.concat([TICKETS[::-1], TICKETS[:40]]), *NGRAMS)
    assert again[: len(TICKETS)][::-1].reset_index(drop=True).equals(first)
    assert 2 < first.theme.nunique() < 10


def test_texts_beyond_the_sample_join_their_neighbours(cli, monkeypatch):
    monkeypatch.setattr(discovery, "_SAMPLE", 60)
    monkeypatch.setattr(discovery, "_TEXTS_AT_ONCE", 50)
    rows, _ = themes_of(cli, TICKETS, *NGRAMS, "--count", 3)
    assert adjusted_rand_score(rows.team, rows.theme) == 1


def test_a_script_without_spaces(cli):
    things = ["水壶", "台灯", "风扇", "时钟", "电钻", "熨斗", "手电", "烤箱"]
    texts = [
        saying.format(thing) for saying in ("{}的快递还没到", "{}请给我退款") for thing in things
    ]
    rows, _ = themes_of(cli, pd.DataFrame({"text": texts}), *NGRAMS, "--count", 2)
    assert rows.theme[:8].nunique() == rows.theme[8:].nunique() == 1
    assert "快递" in rows.theme[0] and "退款" in rows.theme[15]


def test_names_differ_even_where_the_phrases_do_not():
    names = distinct_names([["a", "b", "c"], ["b", "a", "d"], ["a", "b"], [], []])
    assert names == ["a & b", "b & a & d", "a & b 3", "theme 4", "theme 5"]


@pytest.mark.parametrize("texts", [["only one"], ["one", "two"], ["same", "Same ", "!!", "🦊"]])
def test_tiny_tables(cli, texts):
    rows, _ = themes_of(cli, pd.DataFrame({"text": texts}), *NGRAMS)
    assert len(rows) == len(texts) and rows.theme.all()


def test_its_table_trains_as_it_is(cli):
    themes_of(cli, TICKETS[["text"]], *NGRAMS, "--count", 3)
    result = cli("train", "--data", "out.tsv", "--target", "theme")
    assert json.loads(result.out)["valid"]["accuracy"] == 1
    assert "inputs: [text]" in result.err


def test_an_encoder_and_the_page_where_a_text_stays_text(cli):
    table = TICKETS.assign(text=TICKETS.text + " <script>alert(1)</script>")
    rows, _ = themes_of(cli, table, "--model", tiny_model(), "--page", "themes.html")
    page = Path("themes.html").read_text()
    assert "<script>" not in page and page.count("<h2") == rows.theme.nunique()
    assert "Borderline" in page and "&lt;script&gt;" in page


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--out", "rows.tsv", "--force"), "an input"),
        (("--out", "mine.tsv"), "--force"),
        (("--out", "o.tsv", "--count", 500), "144 different texts cannot make 500"),
        (("--out", "o.tsv", "--count", 1), "--count must be 2"),
        (("--out", "o.tsv", "--input", "body"), 'no column "body"'),
        (("--out", "o.tsv", "--page", "page.pdf"), ".html"),
    ],
)
def test_mistakes(refused, flags, message):
    write("mine.tsv", "text\nmine\n")
    assert message in refused("themes", write("rows.tsv", TICKETS), *NGRAMS, *flags)
    assert not Path("o.tsv").exists()


def test_a_few_texts_that_are_often_repeated_are_a_theme_each(cli):
    rows = write(
        "few.tsv", "text\n" + "My card is lost\n" * 30 + "a refund\n" * 20 + "app crashes\n"
    )
    cli("themes", rows, "--out", "out.tsv", "--model", "ngrams")
    assert read_tsv("out.tsv").theme.value_counts().tolist() == [30, 20, 1]
    assert set(read_tsv("out.tsv").theme) == {"my card is lost", "a refund", "app crashes"}


def test_only_the_first_characters_count_and_leading_space_does_not(cli):
    plain, _ = themes_of(cli, TICKETS, *NGRAMS)
    indented, _ = themes_of(cli, TICKETS.assign(text=" " * 6000 + TICKETS.text), *NGRAMS)
    assert indented.theme.equals(plain.theme)
    late, _ = themes_of(cli, TICKETS.assign(text="Dear team, " * 200 + TICKETS.text), *NGRAMS)
    assert late.theme.nunique() == 1


def test_a_byte_order_mark_is_no_text(cli):
    table = pd.DataFrame({"id": [1, 2, 3], "text": ["card", "\ufeff", ""]})
    rows, _ = themes_of(cli, table, *NGRAMS, "--input", "text")
    assert list(rows.theme) == ["card", "(no text)", "(no text)"]


def test_a_name_keeps_the_marks_of_its_letters(cli):
    texts = ["मेरा कार्ड खो गया", "पैसे वापस चाहिए", "❤️"]  # too few to share a phrase
    rows, _ = themes_of(cli, pd.DataFrame({"text": texts}), *NGRAMS)
    assert list(rows.theme[:2]) == texts[:2] and rows.theme[2].startswith("theme ")


@pytest.mark.parametrize("step", ["themes_page", "write_file"])
def test_a_full_disk_leaves_neither_the_table_nor_the_page(refused, monkeypatch, step):
    def fail(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(f"{API}.{step}", fail)
    refused("themes", write("rows.tsv", TICKETS), *NGRAMS, "--out", "o.tsv", "--page", "o.html")
    assert not list(Path().glob("*o.*"))


def test_a_table_that_was_written_meanwhile_is_kept(refused, monkeypatch):
    def find(*arguments):
        write("o.tsv", "mine")
        return discovery.find_themes(*arguments)

    monkeypatch.setattr(f"{API}.find_themes", find)
    assert "--force" in refused("themes", write("rows.tsv", TICKETS), *NGRAMS, "--out", "o.tsv")
    assert Path("o.tsv").read_text() == "mine"
