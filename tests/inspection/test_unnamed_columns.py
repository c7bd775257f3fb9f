"""Reading a table before any of its columns has been named, as the app and `themes` do."""

from pathlib import Path

import pandas as pd
import pytest

from learningmachine.app.tables import first_rows
from learningmachine.config.sections import DataSection
from learningmachine.inspection.text_column import find_text_column
from tests.support import sample, write

ROWS = sample("classification")[["text", "intent"]][:30]


@pytest.mark.parametrize("above", ["", "Tickets of May\n\n", "sep=,\n", "Tickets,\n,\n# by Ann,\n"])
def test_titles_above_the_header_are_passed_over(above):
    table = first_rows(write("a.csv", above + ROWS.to_csv(index=False)), DataSection())
    assert (table.header, table.texts("text")) == (["text", "intent"], list(ROWS.text))


def test_a_title_in_a_workbook_is_passed_over():
    with pd.ExcelWriter("a.xlsx") as book:
        ROWS.to_excel(book, startrow=2, index=False)
        book.sheets["Sheet1"]["A1"] = "Tickets of May"
    assert first_rows(Path("a.xlsx"), DataSection()).header == ["text", "intent"]


@pytest.mark.parametrize("header", ["text", "text\tlabel"])
def test_commas_in_texts_make_no_title_of_the_header(header):
    tail = "\ta" * header.count("\t")
    texts = ["hi, Bob", *(f"{text}, please" if n % 2 else text for n, text in enumerate(ROWS.text))]
    path = write("a.tsv", "\n".join([header, *(text + tail for text in texts)]))
    assert first_rows(path, DataSection()).texts("text") == texts


def test_chinese_has_more_words_than_a_time_has():
    path = write("a.csv", "at,note\n" + "2024-01-02 10:30:00,我的卡还没有到\n" * 9)
    assert find_text_column(path, DataSection(), "theme") == "note"
