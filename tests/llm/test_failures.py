"""Each way in which an LLM or its server can fail."""

import itertools
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from benchmarks.mock_llm import Raw, completion
from learningmachine import UserError
from learningmachine.llm.client import KEY, Budget, CallError, ChatClient, _check_url
from tests.forking import Forked
from tests.llm.support import INTENTS, config, logged, metrics, taught, truth
from tests.support import HANG_SECONDS, ROOT

SECRET = "sk-not-a-real-key-0123456789"
QUOTA = Raw(429, {"error": {"message": "You exceeded your quota", "code": "insufficient_quota"}})


def every(nth, response):
    count = itertools.count(1)
    return lambda text: response if next(count) % nth == 0 else truth(text)


def from_call(nth, response):
    count = itertools.count(1)
    return lambda text: response if next(count) >= nth else truth(text)


@pytest.mark.parametrize(
    "failure",
    [
        *(Raw(429), Raw(408), Raw(500, "<html>"), Raw(503), Raw(0), Raw(200, "<html>"), Raw(400)),
        Raw(200, '{"choices": [{"message": {}}], "usage": {"total_tokens": 1e999}}'),
    ],
    ids=repr,
)
def test_a_failure_that_passes_loses_no_answer_and_counts_as_a_call(cli, llm, failure):
    mock = llm(every(4, failure))
    result = cli("train", "--conf", config(mock.url, 40))
    assert result.status == 0, result.err
    assert (len(mock.requests), len(taught()), metrics()["llm"]["calls"]) == (40, 30, 40)


def test_a_time_out_is_retried(cli, llm):
    released, count = threading.Event(), itertools.count()
    mock = llm(lambda text: truth(text) if next(count) else released.wait(HANG_SECONDS))
    assert cli("train", "--conf", config(mock.url, 20, llm={"timeout": 0.5})).status == 0
    released.set()
    assert mock.texts[0] == mock.texts[1] and len(mock.texts) == 20


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (completion('{"label": "mu', "length"), "cut off"),
        (completion(None, refusal="I cannot help."), "refused"),
        (completion("", "content_filter"), "refused"),
        (completion(None), "empty"),
        (completion("It is about music."), "malformed"),
        ({"label": "PWNED"}, "not a label"),
    ],
)
def test_a_bad_reply_is_counted_left_out_and_not_bought_again(cli, llm, reply, kind):
    mock = llm(every(5, reply))
    assert f"8 {kind}" in cli("train", "--conf", config(mock.url, 40)).err
    assert metrics()["llm"]["bad_replies"] == {kind: 8}
    assert len(taught()) == 32 and all(INTENTS[row["text"]] == row["intent"] for row in taught())
    cli("train", "--conf", config(mock.url, 150), "--force")
    assert len(mock.texts) == len(set(mock.texts)) == 150


def test_replies_that_are_all_cut_off_end_the_asking_until_they_may_be_longer(cli, refused, llm):
    mock = llm(lambda text: completion("", "length"))
    assert "llm.max_tokens" in refused("train", "--conf", config(mock.url, 500))
    assert len(mock.texts) < 25
    mock.reply = truth
    cli("train", "--conf", config(mock.url, 500, llm={"max_tokens": 9000}))
    assert len(taught()) == 150


def test_a_spent_quota_keeps_the_answers_and_both_hints_work(cli, refused, llm):
    mock = llm(from_call(31, QUOTA))
    message = refused("train", "--conf", config(mock.url, llm={"concurrency": 1}))
    assert "quota is spent" in message and "30 answers" in message
    assert "`llm.max_calls: 31`" in message and len(mock.texts) == 31
    assert cli("train", "--conf", config(mock.url, 31)).status == 0 and len(taught()) == 30
    mock.reply = truth
    assert cli("train", "--conf", config(mock.url), "--force").status == 0
    assert (len(mock.texts), len(taught())) == (60, 59)


def test_a_server_that_stays_down_does_not_get_all_the_calls(refused, llm):
    mock = llm(from_call(5, Raw(500)))
    assert "status 500" in refused("train", "--conf", config(mock.url, 1000))
    assert len(mock.texts) < 70


def test_a_closed_port_costs_no_call(refused, llm):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}/v1"
        assert "cannot be reached" in refused("train", "--conf", config(url))
    assert len(logged("call")) == len(logged("unsent")) == 5


def test_retry_after_is_obeyed(llm):
    times = []

    def reply(text):
        times.append(time.monotonic())
        return {} if times[1:] else Raw(429, headers={"Retry-After": "0.3"})

    ChatClient(llm(reply).url, "m", Budget(2)).complete([{"role": "user", "content": ""}], {})
    assert times[1] - times[0] >= 0.3


def test_parameters_that_a_server_refuses_are_dropped_once(cli, llm):
    refusals = {
        "max_tokens": "'max_tokens' is not supported. Use 'max_completion_tokens' instead.",
        "temperature": "'temperature' does not support 0 with this model.",
        "response_format": "'response_format' of type 'json_schema' is not supported.",
    }

    def reply(text):
        said = [refusals[name] for name in refusals if name in mock.requests[-1]]
        return Raw(400, {"error": {"message": said[0]}}) if said else truth(text)

    mock = llm(reply)
    assert cli("train", "--conf", config(mock.url, 23)).status == 0
    assert len(taught()) == 20 and mock.requests[-1]["max_completion_tokens"] == 2048


def test_the_key_follows_no_redirect_and_shows_in_no_message(refused, llm, monkeypatch):
    monkeypatch.setenv(KEY, f"{SECRET}\n")
    elsewhere = llm()
    for status in (301, 302, 307, 401):
        location = {"Location": f"{elsewhere.url}/chat/completions"}
        mock = llm(lambda _, s=status, h=location: Raw(s, {"error": f"Wrong key {SECRET}"}, h))
        assert SECRET not in refused("train", "--conf", config(mock.url))
        assert [r["headers"]["Authorization"] for r in mock.requests] == [f"Bearer {SECRET}"]
    assert not elsewhere.requests
    monkeypatch.setenv(KEY, f"{SECRET}\nX: y")
    assert SECRET not in refused("train", "--conf", config(elsewhere.url))


def test_no_other_key_and_no_proxy_is_used(cli, llm, monkeypatch):
    mock, proxy = llm(), llm()
    monkeypatch.setenv("OPENAI_API_KEY", SECRET)
    monkeypatch.setenv("http_proxy", proxy.url.removesuffix("/v1"))
    monkeypatch.setenv("no_proxy", "")
    assert cli("train", "--conf", config(mock.url, 10)).status == 0
    assert "Authorization" not in mock.requests[0]["headers"] and not proxy.requests


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
def test_a_killed_run_goes_on_from_its_log(cli, refused, llm, monkeypatch):
    monkeypatch.setenv(KEY, SECRET)
    reached, killed, count = threading.Event(), threading.Event(), itertools.count(1)

    def reply(text):
        if next(count) > 30:
            reached.set()
            killed.wait(HANG_SECONDS)
        return truth(text)

    mock = llm(reply)
    command = [sys.executable, str(ROOT / "train.py"), "--conf", config(mock.url)]
    with Forked(command, env=dict(os.environ), stderr=subprocess.PIPE) as process:
        assert reached.wait(HANG_SECONDS)
        assert "another run" in refused("train", "--conf", "model.json")
        process.kill()
    killed.set()
    before, stored = len(mock.texts), {line["text"] for line in logged()}
    with open("run/llm_answers.jsonl", "a") as log:
        log.write('{"do": "reply", "key": "half a li')
    result = cli("train", "--conf", "model.json", "--resume")
    assert result.status == 0, result.err
    assert len(stored) >= 27 and stored.isdisjoint(mock.texts[before:]) and len(mock.texts) <= 60
    assert stored <= {row["text"] for row in taught()}
    files = [file.read_bytes() for file in Path().rglob("*") if file.is_file()]
    assert not any(SECRET.encode() in content for content in [*files, result.err.encode()])


def test_texts_that_the_server_rejects_block_no_later_run(cli, llm):
    count = itertools.count()
    rejection = Raw(400, {"error": "too long: 'what is the temperature'"})
    mock = llm(lambda text: rejection if next(count) and len(text) % 9 == 0 else truth(text))
    assert cli("train", "--conf", config(mock.url, 500)).status == 0
    calls = len(mock.texts)
    assert metrics()["llm"]["bad_replies"]["rejected by the server"] > 3
    assert all("temperature" in r for r in mock.requests if len(r["messages"][-1]["content"]) % 9)
    assert cli("train", "--conf", config(mock.url, 500), "--force").status == 0
    assert len(mock.texts) == calls


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
@pytest.mark.parametrize("presses", [1, 2])
def test_ctrl_c_waits_for_the_calls_under_way_until_it_is_pressed_again(llm, presses):
    reached, released, count = threading.Event(), threading.Event(), itertools.count(1)

    def reply(text):
        if (number := next(count)) == 5:
            reached.set()
        if number > 1:
            released.wait(2 * HANG_SECONDS)
        return truth(text)

    command = [sys.executable, str(ROOT / "train.py"), "--conf", config(llm(reply).url)]
    with Forked(command, env=dict(os.environ), stderr=subprocess.PIPE, text=True) as process:
        try:
            assert reached.wait(HANG_SECONDS)
            process.send_signal(signal.SIGINT)
            assert any("replies to 4 calls" in line for line in process.stderr)
            released.set() if presses == 1 else process.send_signal(signal.SIGINT)
            assert process.wait(HANG_SECONDS) == 130 and "Traceback" not in process.stderr.read()
        finally:
            released.set()
    assert len(logged()) == (5 if presses == 1 else 1)


def test_a_server_that_hangs_up_on_a_long_text_is_not_given_up(llm):
    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=lambda: server.accept()[0].close(), daemon=True).start()
        url, budget = f"http://127.0.0.1:{server.getsockname()[1]}/v1", Budget(5)
        with pytest.raises(CallError, match="connection broke") as raised:
            ChatClient(url, "m", budget, attempts=1).complete([{"content": "x" * 2**24}], {})
    assert not raised.value.is_final and budget.left == 4


@pytest.mark.parametrize("host", ["a..b", ".b", "a" * 64])
def test_a_host_that_cannot_be_spelt_is_refused(host):
    with pytest.raises(UserError, match="is no address"):
        ChatClient(f"http://{host}/v1", "m", Budget(0))


def test_the_address_that_a_local_server_prints_counts_as_local():
    assert _check_url("http://0.0.0.0:8080/v1") and not _check_url("http://llm.example/v1")
