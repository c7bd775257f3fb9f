"""The labelling page, in a browser."""

import pandas as pd
import pytest
from playwright.sync_api import expect

from tests.browser import MARKUP, opened
from tests.labelling.labeller import labelling, logged
from tests.support import read_tsv, write

pytestmark = pytest.mark.slow


def pressed(page, *keys, typed=""):
    """Wait for the next text."""
    before = page.inner_text("#text")
    page.keyboard.type(typed)
    for key in keys:
        page.keyboard.press(key)
    expect(page.locator("#text")).not_to_have_text(before)
    return before


def test_classes_by_keyboard_through_a_kill():
    write("texts.tsv", pd.DataFrame({"text": [f"row {n} {MARKUP}" for n in range(30)]}))
    labels = ("--labels", ",".join(["lost_card", *(f"topic {n}" for n in range(149))]))
    with labelling(*labels) as server, opened(server.address, refusals=True) as page:
        expect(page.locator("#text")).to_contain_text(MARKUP)
        given = {pressed(page, "1"): "lost_card"}
        given[pressed(page, "Enter", typed="top 147")] = "topic 147"
        given[pressed(page, "ArrowDown", "Enter", typed=MARKUP)] = MARKUP
        pressed(page, "0")
        undone = pressed(page, "Enter", typed="lost")
        pressed(page, "Control+z")
        page.reload()
        expect(page.locator("#text")).to_have_text(undone)

        server.kill()
        page.keyboard.type("card\n")
        expect(page.locator("#fault")).to_contain_text("Not saved")
        assert page.inner_text("#text") == undone
        with labelling(port=server.port) as again:
            page.keyboard.press("Enter")
            expect(page.locator("#fault")).to_contain_text("token is new")
            page.goto(again.address)
            expect(page.locator("#text")).to_contain_text("row")
            assert "token" not in page.url and not page.context.cookies()
            given[pressed(page, "Enter", typed="topic 12")] = "topic 12"
            page.keyboard.press("?")
            expect(page.locator("#history button")).to_have_count(5)
            expect(page.locator("#history button").first).to_be_focused()
            pressed(page, "Tab", "Tab", "Enter")
            expect(page.locator("#filter")).to_be_focused()
            given[pressed(page, "Enter", typed="topic 99")] = "topic 99"
            assert page.locator("img[src=x]").count() == 0
            again.end()
    assert dict(read_tsv("texts.tag.tsv").to_numpy()) == given and len(given) == 4


def test_spans_after_an_emoji_by_mouse_and_by_keyboard():
    text = "🦊👩‍👩‍👧 Ada\r\nflew to New York."
    write("texts.jsonl", pd.DataFrame({"text": [text]}).to_json(orient="records", lines=True))
    flags = ("--problem", "spans", "--labels", "person,place")
    keys = {"data": "texts.jsonl", "model": ()}
    with labelling(*flags, **keys) as server, opened(server.address, refusals=True) as page:
        expect(page.locator("#text")).to_contain_text("Ada")
        for key in [*["ArrowRight"] * 3, "1"]:
            page.keyboard.press(key)
        left, top, right = page.evaluate(
            """() => {
                const node = document.querySelector("#text").lastChild.firstChild;
                const range = new Range();
                range.setStart(node, node.data.indexOf("ew Y"));
                range.setEnd(node, node.data.indexOf("k."));
                const box = range.getBoundingClientRect();
                return [box.left, box.top + box.height / 2, box.right];
            }"""
        )
        page.mouse.move(left, top)
        page.mouse.down()
        page.mouse.move(right, top)
        page.mouse.up()
        pressed(page, "2", "Enter")
        server.kill()
    with labelling(**keys) as server:
        server.end()
    ((_, spans),) = pd.read_json("texts.tag.jsonl", lines=True).to_numpy()
    assert [(text[a:b], label) for a, b, label in spans] == [
        ("Ada", "person"),
        ("New York", "place"),
    ]


def test_several_labels_on_a_phone():
    write("texts.tsv", "text\none\ntwo\n")
    flags = ("--multi-label", "--labels", "a,b," + "long_" * 20)
    with labelling(*flags) as server, opened(server.address, 375) as page:
        expect(page.locator("#options li")).to_have_count(3)
        assert page.evaluate("document.documentElement.scrollWidth - innerWidth") <= 0
        pressed(page, "1", "2", "3", "3", "Enter")
        pressed(page, "Enter")
        expect(page.locator("#text")).to_have_text("No text is left to label.")
    assert [own["answer"] for own in logged()] == [["a", "b"], []]


def test_undo_takes_back_a_mark_before_a_saved_text_and_both_can_be_redone():
    write("texts.tsv", "text\nAda flew home\nAda went out\n")
    flags = ("--problem", "spans", "--labels", "person,place")
    with labelling(*flags, model=()) as server, opened(server.address) as page:
        spans, notice = page.locator("#spans li"), page.locator("#notice")
        expect(page.locator("#text")).to_contain_text("Ada")
        first = pressed(page, "ArrowRight", "1", "Enter")
        second = page.inner_text("#text")
        for key in ("ArrowRight", "1", "ArrowRight", "ArrowRight", "2", "Control+z"):
            page.keyboard.press(key)
        expect(notice).to_have_text(f"Undid marking {second.split()[2]} (place).")
        expect(spans).to_have_text(["Ada (person) ×"])
        page.keyboard.press("Control+Shift+Z")
        expect(spans).to_have_count(2)
        assert not logged("undo")

        pressed(page, "Control+z", "Control+z", "Control+z")
        expect(notice).to_have_text(f"Undid saving 1 span for “{first}”.")
        expect(spans).to_have_text(["Ada (person) ×"])
        pressed(page, "Control+y")
        expect(notice).to_contain_text("Redid saving")
        page.keyboard.press("Control+y")
        pressed(page, "Enter")
        server.call("/finish", {})
    assert list(pd.read_json("texts.tag.jsonl", lines=True).tag) == [[[0, 3, "person"]]] * 2


def test_undo_takes_back_a_tick():
    write("texts.tsv", "text\none\ntwo\n")
    with labelling("--multi-label", "--labels", "a,b") as server, opened(server.address) as page:
        expect(page.locator("#options li")).to_have_count(2)
        pressed(page, "1", "Enter")
        page.keyboard.press("Escape")
        ticked = page.evaluate("draft")  # the model may have suggested some by now
        pressed(page, "2", "Control+z", "Enter")
    assert [event["answer"] for event in logged()] == [["a"], ticked] and not logged("undo")


@pytest.mark.parametrize("button", ["#options li", "#skip"])
def test_a_double_click_acts_on_one_text(button):
    write("texts.tsv", "text\none\ntwo\nthree\n")
    with labelling("--labels", "a,b") as server, opened(server.address) as page:
        expect(page.locator("#options li")).to_have_count(2)
        first = page.inner_text("#text")
        page.locator(button).first.click()
        expect(page.locator("#text")).not_to_have_text(first)
        page.mouse.down(click_count=2)  # the second click comes after the next text
        page.mouse.up(click_count=2)
        page.wait_for_function("() => !isBusy")
    assert len(logged() + logged("skip")) == 1


def test_page_down_scrolls_and_a_skipped_text_can_be_labelled_from_the_history():
    write("texts.tsv", "text\n" + "a long text " * 2000)
    with labelling("--labels", "3g,4g") as server, opened(server.address) as page:
        text = page.locator("#text")
        expect(text).to_contain_text("a long text")
        expect(page.locator("#skip")).to_be_in_viewport()
        page.keyboard.press("PageDown")
        assert text.evaluate("node => node.scrollTop") > 0
        page.keyboard.press("PageUp")
        assert text.evaluate("node => node.scrollTop") == 0 and not logged("skip")
        pressed(page, ">")
        expect(text).to_contain_text("1 that you skipped")
        page.keyboard.press("?")
        expect(page.locator("#history button")).to_contain_text("skipped")
        expect(page.locator("#history button")).to_be_focused()
        pressed(page, "Enter")
        expect(page.locator("#filter")).to_be_focused()
        pressed(page, "Enter", typed="4g")
    assert [event["answer"] for event in logged()] == [["4g"]]


def test_a_review_shows_that_the_rows_of_a_text_disagree():
    write("texts.tsv", "text\ttag\nplay jazz\tmusic\nrain?\tweather\nPlay jazz\tweather\n")
    write("suspects.tsv", "text\tsuggested\tsuspicion\nPlay jazz\tmusic\t0.9\n")
    with labelling("--review", "suspects.tsv") as server, opened(server.address) as page:
        expect(page.locator("#conflict")).to_contain_text("Line 2: music\nLine 4: weather")
        pressed(page, "Enter")
        expect(page.locator("#conflict")).to_be_empty()
        expect(page.locator("#about")).to_contain_text("The review is done.")
        server.call("/finish", {})
    assert list(read_tsv("texts.tag.tsv").tag) == ["music", "weather", "music"]


def test_without_its_token_the_page_says_where_to_get_it():
    write("texts.tsv", "text\nprivate\n")
    with labelling() as server, opened(server.address.partition("?")[0], refusals=True) as page:
        expect(page.locator("#fault")).to_contain_text("Open the whole address")
        assert "private" not in page.content()
