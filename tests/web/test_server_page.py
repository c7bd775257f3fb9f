"""The server's page, in a browser."""

import pytest
from playwright.sync_api import expect

from tests.browser import MARKUP, opened
from tests.support import ROOT, stored_fixture, trained
from tests.web.test_server import serving

pytestmark = pytest.mark.slow


def ask(page, text):
    page.fill("textarea", text)
    page.get_by_role("button", name="Predict").click()


def test_a_taggers_spans_are_marked_in_raw_text(tagger):
    with serving(tagger) as server, opened(f"{server.address}/") as page:
        ask(page, f"get me to oslo, {MARKUP}")
        expect(page.locator("mark").first).to_contain_text("oslo")
        assert "src=x onerror" in page.inner_text("#answer")
        assert page.locator("img").count() == 0


def test_the_page_marks_spans_in_the_text():
    with serving(stored_fixture("spans")) as server, opened(f"{server.address}/") as page:
        page.fill("textarea", f"🦊 {MARKUP} Beldor moved to Accra last spring.")
        page.get_by_role("button", name="Predict").click()
        page.wait_for_selector("#answer mark")
        assert any(text.startswith("Accra") for text in page.locator("mark").all_inner_texts())
        assert page.locator("img").count() == 0


def test_bars_are_sorted_and_a_novel_text_is_not_accepted():
    trained(
        "classification", template="linear", target={"column": "intent", "reject_label": "music"}
    )
    with serving("run") as server, opened(f"{server.address}/", 375) as page:
        page.get_by_label("probability").check()
        ask(page, "will it rain in oslo today")
        expect(page.locator("li")).to_have_count(5)
        widths = page.eval_on_selector_all(
            ".bar", "all => all.map(bar => parseFloat(bar.style.width))"
        )
        assert widths == sorted(widths, reverse=True) and page.inner_text("li").startswith(
            "weather"
        )
        ask(page, "Qwertz löffel gabel tisch zürich")
        expect(page.locator(".warning")).to_contain_text(["unlike those", "Not accepted"])
        assert page.evaluate("document.documentElement.scrollWidth - innerWidth") <= 0


def test_candidates_are_ranked():
    with serving(stored_fixture("lexical")) as server, opened(f"{server.address}/") as page:
        ask(page, "cancel my bus pass")
        expect(page.locator("li")).to_have_count(5)
        assert "To cancel a bus pass" in page.inner_text("li") and "page: " in page.inner_text("li")


def test_where_no_candidate_matches_the_page_says_so():
    with (
        serving(ROOT / "tests/promises/version_4/lexical") as server,
        opened(f"{server.address}/") as page,
    ):
        ask(page, "asdf qwer")
        expect(page.locator("#answer")).to_contain_text("Nothing matches.")


def test_each_message_is_for_a_person_and_keeps_what_was_typed(classifier):
    running = serving(classifier, "--max-bytes=300", LEARNINGMACHINE_TOKEN="a-b")
    with running as server, opened(f"{server.address}/", refusals=True) as page:
        fault = page.locator("#fault")

        def unlock(token):
            page.fill("#token", token)
            page.get_by_role("button", name="Go on").click()

        for wrong in ("ab", "a–b"):
            unlock(wrong)
            expect(fault).to_contain_text("not this server's token")
        unlock("a-b")
        for text, message in ((" ", "Type a text first."), ("long " * 99, "too long")):
            ask(page, text)
            expect(fault).to_contain_text(message)
        for status, message in (
            (503, "is busy"),
            (500, "failed on this text"),
            (408, "took too long"),
            (401, "token"),
        ):
            page.route(
                "**/predict",
                lambda route, _, own=status: route.fulfill(status=own, json={}),
                times=1,
            )
            ask(page, "play jazz")
            expect(fault).to_contain_text(message)
        unlock("a-b")
        expect(page.locator("#unlock")).to_be_hidden()
        expect(page.locator("textarea")).to_have_value("play jazz")
        ask(page, "play jazz")
        expect(page.locator(".main")).to_have_text("music")

        waiting = []
        page.route("**/predict", lambda route: waiting.append(route), times=1)
        ask(page, "a slow one")
        expect(page.get_by_role("button", name="Working…")).to_be_disabled()
        assert page.inner_text("#answer") == ""
        waiting[0].abort()
        expect(fault).to_contain_text("does not answer")
