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
    with labelling(*labels) as server, opened(f"{server.address}/", refusals=True) as page:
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
            given[pressed(page, "Enter", typed="topic 12")] = "topic 12"
            page.keyboard.press("?")
            expect(page.locator("#history button")).to_have_count(4)
            expect(page.locator("#history button").first).to_be_focused()
            pressed(page, "Tab", "Enter")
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
    with labelling(*flags, **keys) as server, opened(f"{server.address}/", refusals=True) as page:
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
    with labelling(*flags) as server, opened(f"{server.address}/", 375) as page:
        expect(page.locator("#options li")).to_have_count(3)
        assert page.evaluate("document.documentElement.scrollWidth - innerWidth") <= 0
        pressed(page, "1", "2", "3", "3", "Enter")
        pressed(page, "Enter")
        expect(page.locator("#text")).to_have_text("No text is left to label.")
    assert [own["answer"] for own in logged()] == [["a", "b"], []]
