"""Each view of the app, in a browser."""

import pandas as pd
import pytest
from playwright.sync_api import expect

from tests.app.client import CONFIG, ENDLESS, HOME, app, write_rows
from tests.browser import MARKUP, opened
from tests.support import read_tsv, sample, write

pytestmark = pytest.mark.slow


def press(page, name):
    """By keyboard, which a part that only a mouse can reach would fail."""
    control = page.locator("a, button, summary").filter(has_text=name).first
    expect(control).to_be_visible()
    expect(control).to_be_enabled()
    control.press("Enter")


def shows(page, text):
    expect(page.locator("body")).to_contain_text(text)
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert page.locator("img[src=x]").count() == 0


def drop(page, path):
    page.locator("input[type=file]").set_input_files(path)


def test_from_a_dropped_file_to_a_download_on_a_phone():
    rows = sample("classification")[["text", "intent"]][:120].replace({"music": MARKUP * 3})
    rows = rows.assign(text="café " + rows.text)
    with app() as server, opened(server.address, width=375) as page:
        drop(page, write("tickets.csv", rows.to_csv(index=False).encode("cp1252")))
        shows(page, "UTF-8")
        expect(page.locator(".fault")).to_contain_text("encoding")
        page.get_by_label("Encoding").select_option("cp1252")
        shows(page, "sort texts into classes, from text")
        expect(page.locator("#findings progress")).to_have_count(0)
        press(page, "Go on to train")
        expect(page.locator("#command")).to_contain_text("train --conf tickets.yaml")
        page.get_by_role("button", name="Train").press("Enter")
        shows(page, "It has finished")
        press(page, "Read the report")
        expect(page.frame_locator("iframe").locator("body")).to_contain_text(MARKUP)
        press(page, "Use this model")
        page.locator("textarea").fill("play some jazz")
        page.locator("#go").press("Enter")
        expect(page.locator("#answer .main")).to_have_text(MARKUP * 3)
        drop(page, write("new.tsv", "text\nplay some jazz\n=1+1\n"))
        press(page, "Predict every row")
        with page.expect_download() as download:
            press(page, "Download")
        predicted = pd.read_csv(download.value.path())
        assert predicted.prediction[0] == MARKUP * 3 and predicted.text[1] == "'=1+1"
        press(page, "Export")
        shows(page, "exports/tickets-model.zip")


def test_the_sheet_the_target_and_the_inputs_can_be_changed():
    HOME.mkdir()
    with pd.ExcelWriter(HOME / "book.xlsx") as book:
        pd.DataFrame({"note": ["read me"]}).to_excel(book, sheet_name="About", index=False)
        sample("regression")[:80].to_excel(book, sheet_name="Reviews", index=False)
    rows = sample("classification")[:40]
    intents = [{"tag": tag, "patterns": list(part.text)} for tag, part in rows.groupby("intent")]
    write(HOME / "bot.json", {"intents": intents})
    write(HOME / "bare.csv", rows[["text", "intent"]].to_csv(index=False, header=False))
    write(HOME / "votes.tsv", rows[["text"]].assign(kind_1=rows.intent, kind_2=rows.intent))
    with app() as server, opened(server.address) as page:
        page.get_by_label("Table").last.select_option("bot.json")
        shows(page, "from patterns")
        page.get_by_label("Table").last.select_option("votes.tsv")
        page.get_by_label("The column with the answers").select_option(index=4)
        page.get_by_label("Its name").fill("kind")
        page.keyboard.press("Enter")
        shows(page, "rater")
        page.get_by_label("Table").last.select_option("bare.csv")
        page.get_by_label("Settings").fill("`--set data.columns=[words, label]`")
        page.keyboard.press("Enter")
        shows(page, "from words")
        page.get_by_label("Table").last.select_option("book.xlsx")
        page.get_by_label("Sheet").select_option("Reviews")
        expect(page.locator(".rows")).to_contain_text("delivery_days")
        page.get_by_label("The column with the answers").select_option("stars")
        shows(page, "predict a number, from review")
        page.get_by_role("checkbox", name="shop").check()
        shows(page, "and shop")
        press(page, "Go on to train")
        press(page, "See and edit the config")
        expect(page.locator("#drawing svg").first).to_contain_text("shop")
        assert "sheet: Reviews" in page.get_by_label("The config").input_value()


def test_from_themes_through_labels_to_a_model():
    rows = write_rows(150)
    write(HOME / "rows.tsv", rows[["text"]])
    with app() as server, opened(server.address) as page:
        page.get_by_label("Table").last.select_option("rows.tsv")
        press(page, "Find the themes")
        page.get_by_label("How many themes").fill("4")
        page.get_by_label("Compare texts by").select_option("spelling")
        press(page, "Find the themes")
        names = page.locator(".theme .row > input")
        expect(names).to_have_count(4)
        for place, name in enumerate([MARKUP, "other", "other"]):
            names.nth(place).fill(name)
        page.get_by_label("Keep").last.uncheck()
        shows(page, "4 themes make 2 labels")
        press(page, "Go on to label")
        press(page, "Start labelling")
        expect(page.locator("#options li")).to_have_count(2)
        assert set(read_tsv(HOME / "rows.themes-2.tsv").theme) == {MARKUP, "other", ""}
        for digit in "12" * 6:
            text = page.inner_text("#text")
            page.keyboard.press(digit)
            expect(page.locator("#text")).not_to_have_text(text)
        press(page, "Write the table")
        press(page, "Train on it")
        expect(page.locator("#command")).to_contain_text("train --conf")
        page.get_by_role("button", name="Train").press("Enter")
        shows(page, "It has finished")


def test_a_mistake_a_failing_run_and_a_stop():
    write_rows()
    write(HOME / "a.yaml", CONFIG)
    with app() as server, opened(server.address + "#train") as page:
        press(page, "See and edit the config")
        editor, train = page.get_by_label("The config"), page.get_by_role("button", name="Train")
        page.get_by_label("5 minutes").check()
        expect(editor).to_have_value(CONFIG + "auto: {seconds: 300}\n")
        editor.fill(CONFIG + "training:\n  epoch: 2\n")
        expect(page.locator("#errors")).to_contain_text('"epochs"')
        expect(page.locator(".wrong")).to_have_text("6")

        editor.fill(CONFIG.replace("intent", "absent"))
        train.press("Enter")
        shows(page, "It did not finish")
        press(page, "Back to the config")
        editor.fill(ENDLESS)
        train.press("Enter")
        expect(page.locator(".best")).to_contain_text("%")
        page.reload()
        press(page, "Stop, and keep the best")
        shows(page, "It has finished")
        press(page, "Runs")
        expect(page.locator(".state")).to_have_text(["finished", "failed"])
        page.locator("#runs a").last.press("Enter")
        expect(page.locator(".fault")).to_contain_text('"absent"')


def test_two_runs_are_compared_and_suspects_are_reviewed(cli):
    rows = write_rows(200)
    write(HOME / "held.tsv", rows[150:])
    wrong = rows.index[rows.intent == "music"][0]
    rows.loc[wrong, "intent"] = "weather"
    write(HOME / "rows.tsv", rows[:150])
    for name, more in (("a", ""), ("b", "training: {solver: {c: 0.01}}")):
        assert cli("train", "--conf", write(HOME / f"{name}.yaml", CONFIG + more)).status == 0
    with app() as server, opened(server.address + "#runs") as page:
        for name in "ab":
            page.get_by_label(f"Compare runs/{name}").check()
        press(page, "Compare the two")
        expect(page.frame_locator("iframe").locator("body")).to_contain_text("solver.c")
        page.get_by_label("Labelled table").select_option("held.tsv")
        expect(page.frame_locator("iframe >> nth=1").locator("body")).to_contain_text("50 rows")
        press(page, "All runs")
        page.get_by_role("link", name="a", exact=True).press("Enter")
        press(page, "Find suspect labels")
        expect(page.locator("#suspects tbody tr").first).to_contain_text(rows.text[wrong])
        press(page, "Review them")
        expect(page.locator("#text")).to_have_text(rows.text[wrong])
