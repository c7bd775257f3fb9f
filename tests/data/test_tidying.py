"""What an input's keys take out of its text."""

import pytest

from learningmachine import LearningMachine, UserError
from learningmachine.config.sections import DataSection, InputSection
from learningmachine.data.formats.sheet import Wanted
from learningmachine.data.formats.vectors import read_merges
from learningmachine.data.rows import Rows, Windows
from learningmachine.data.tables.reader import read_tables
from learningmachine.data.tables.table import Table
from tests.support import config_for, write


def rows_of(text, **keys):
    table = Table("rows", ["text"], [[text]], [1])
    return Rows.parse(table, {"text": InputSection(column="text", **keys)})[0]


def test_offsets_follow_the_tokens_that_are_kept():
    rows = rows_of(
        " the\u3000Ｏｗｌ and The fox", clean=["half_width", "trim"], stop_words="english"
    )
    assert rows.fields["text"].words == ["Owl", "The", "fox"]
    assert [rows.texts("text")[0][a:b] for a, b in next(rows.offsets("text"))] == [
        "Owl",
        "The",
        "fox",
    ]


@pytest.mark.parametrize(("truncate", "stops"), [(True, [2]), (False, [2, 3, 4])])
def test_a_long_text_is_cut_off_only_when_asked(truncate, stops):
    windows = Windows.over(rows_of("a b c d", max_length=2, truncate=truncate))
    assert windows.stops["text"].tolist() == stops


def test_a_tagger_refuses_to_lose_tokens():
    config = config_for("tagging", inputs={"text": {"max_length": 3, "truncate": True}})
    with pytest.raises(UserError, match="needs its tag"):
        LearningMachine(config).train()


@pytest.mark.parametrize("header", ["#version: 0.2\n", "\ufeff#version: 0.2\r\n", "codes\n", ""])
def test_merges_as_people_save_them(header):
    assert read_merges(write("codes", header + "l o\r\nlo w</w> 12\n\n")) == ["l o", "lo w</w>"]


def test_a_bad_merge_names_its_line():
    with pytest.raises(UserError, match="codes:2"):
        read_merges(write("codes", "l o\nlow\n"))


@pytest.mark.parametrize("top", ["Review\tStars\n", "Export of May\n\nText\tlabel\n"])
def test_a_header_is_skipped_also_below_a_title(top):
    settings = DataSection(columns=["text", "label"], skip_header=True)
    (table,) = read_tables(
        write("a.tsv", top + "a\t1\n"), settings, Wanted(["text"], ["label"], True)
    )
    assert (table.columns, table.faults) == ([["a"], ["1"]], [])
