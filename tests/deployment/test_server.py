"""The real server, on loopback."""

import http.client
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import jsonschema
import pytest

from learningmachine import LearningMachine
from learningmachine.cli.main import main
from tests.browser import MARKUP, opened
from tests.support import ROOT, plain_config, sample, trained, write, write_lines

SLOW = """
import time
from pathlib import Path
from learningmachine import Layer, Seq, register_layer

@register_layer("Slow")
class Slow(Layer):
    "Waits at a text of 7 tokens until it is let go, and fails at one of 9."

    def __init__(self, x: Seq, /):
        super().__init__(x)

    def forward(self, x):
        lengths = x.mask.sum(1).tolist()
        while 7 in lengths and Path("hold").exists():
            Path("waiting").touch()
            time.sleep(0.01)
        if 9 in lengths and Path("fail").exists():
            raise RuntimeError("secret")
        return x
"""


class Server:
    def __init__(self, process):
        self.process, self.address = process, process.stderr.readline().split()[-1]
        self.port = int(self.address.rpartition(":")[2])

    def call(self, path, body=None, **headers):
        body = json.dumps(body) if isinstance(body, dict) else body
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request("GET" if body is None else "POST", path, body, headers)
            response = connection.getresponse()
            response.body = json.loads(response.read())
        return response

    def predict(self, *texts, **options):
        return self.call("/predict", {"rows": [{"text": text} for text in texts], **options})

    def raw(self, data):
        with socket.create_connection(("127.0.0.1", self.port), timeout=60) as connection:
            connection.sendall(b"POST /predict HTTP/1.1\r\nHost: here\r\n" + data)
            return int(connection.recv(4096).split()[1])


@contextmanager
def serving(model, *flags, **variables):
    command = [
        sys.executable,
        "-m",
        "learningmachine",
        "serve",
        "--model",
        model,
        "--port=0",
        *flags,
    ]
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | variables
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield Server(process)
        finally:
            process.kill()


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """The export of a model of a text and a number."""
    folder = tmp_path_factory.mktemp("shop")
    rows = sample("classification").assign(age=lambda table: table.index % 5)
    inputs = {"text": {}, "age": {"type": "number"}}
    trained(
        "classification",
        data={"train": write(folder / "a.tsv", rows)},
        inputs=inputs,
        output=folder,
    )
    assert main(["export", "--model", str(folder), "--out", str(folder / "export")]) == 0
    return folder / "export"


@pytest.fixture(scope="module")
def server(shop):
    with serving(shop, "--max-rows=50", "--max-bytes=20000") as running:
        yield running


def test_served_answers_equal_those_of_predict(server, shop, cli):
    texts = [*sample("classification").text[:40], "", "\ud83d 語"]
    rows = [
        {"id": n, " Text": text, "age": n or None, "prediction": "old"}
        for n, text in enumerate(texts)
    ]
    flags = ["--data", write_lines("a.jsonl", rows), "--format", "jsonl", "--top-k", 2]
    expected = list(map(json.loads, cli("predict", "--model", shop, *flags).out.splitlines()))
    with ThreadPoolExecutor(16) as clients:
        responses = clients.map(
            lambda row: server.call("/predict", {"rows": [row], "top_k": 2}), rows
        )
        assert [r.body["rows"][0] for r in responses] == [
            pytest.approx(e, abs=1e-5) for e in expected
        ]
    assert server.call("/predict", {"rows": []}).body == {"rows": []}


def test_the_schema_fits_what_goes_in_and_out(server):
    assert server.address.startswith("http://127.0.0.1:")
    assert server.call("/health").body == {"status": "ok"}
    assert server.call("/model").body["inputs"] == {"text": "text", "age": "number"}
    operation = server.call("/openapi.json").body["paths"]["/predict"]["post"]
    asked, answered = (
        part["content"]["application/json"]["schema"]
        for part in (operation["requestBody"], operation["responses"]["200"])
    )
    jsonschema.validate(body := {"rows": [{"text": "play jazz", "age": 3}]}, asked)
    jsonschema.validate(server.call("/predict", body).body, answered)
    assert not jsonschema.Draft202012Validator(asked).is_valid({"rows": [{"text": "a"}]})


GOOD = {"text": "play jazz", "age": 1}
MALFORMED = [
    ({"rows": [GOOD, {"age": 1}]}, 422, 'rows[1]: add the field "text"'),
    ({"rows": [GOOD, GOOD, GOOD | {"age": "old"}]}, 422, 'rows[2]: column "age" holds "old"'),
    ({"rows": [GOOD | {"text": {"a": 1}}]}, 422, 'rows[0]: "text" holds nested'),
    ({"rows": ["play"]}, 422, "rows[0]: expected an object"),
    ({"row": []}, 422, "rows: expected"),
    ({"rows": [GOOD], "top_k": "2"}, 422, "top_k: expected a whole number"),
    ({"rows": [GOOD], "entities": True}, 422, "does not apply"),
    ({"rows": [GOOD], "topk": 1}, 422, 'Did you mean "top_k"?'),
    ('{"rows": [', 400, "not valid JSON"),
    ("[" * 5000, 400, "too deeply"),
    (b"\xff", 400, "UTF-8"),
    ({"rows": [GOOD] * 51}, 413, "50 rows"),
]


def test_a_malformed_request_fails_alone(server):
    cases = [
        case for malformed in MALFORMED * 5 for case in (malformed, ({"rows": [GOOD]}, 200, ""))
    ]
    with ThreadPoolExecutor(24) as clients:
        responses = clients.map(lambda case: server.call("/predict", case[0]), cases)
        for response, (_, status, words) in zip(responses, cases, strict=True):
            assert response.status == status
            assert words in response.body.get("detail", "")


def test_a_long_body_is_refused_before_its_end(server):
    assert server.raw(b"Content-Length: 999999999\r\n\r\n{") == 413
    assert (
        server.raw(b"Transfer-Encoding: chunked\r\n\r\n5000\r\n" + b" " * 0x5000 + b"\r\n") == 413
    )


def test_a_token(shop, refused):
    with serving(shop, LEARNINGMACHINE_TOKEN="sesame") as server:
        for header in ({}, {"Authorization": "Bearer sésame"}, {"Authorization": "sesame"}):
            assert server.call("/predict", {"rows": [GOOD]}, **header).status == 401
        assert [server.call(p).status for p in ("/health", "/model", "/openapi.json")] == [
            200,
            401,
            401,
        ]
        assert (
            server.call("/predict", {"rows": [GOOD]}, Authorization="Bearer sesame").status == 200
        )
        assert "--port" in refused("serve", "--model", shop, "--port", server.port)


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_full_queue_a_failure_and_sigterm():
    config = plain_config()
    config["architecture"] = [*config["architecture"], {"layer": "Slow"}]
    LearningMachine(config | {"plugins": [plugin := write("slow.py", SLOW)]}).train()
    hold, _ = write("hold", ""), write("fail", "")
    with (
        serving("run", "--plugin", plugin, "--max-queue=2") as server,
        ThreadPoolExecutor(4) as clients,
    ):
        held = clients.submit(server.predict, "private " * 7)
        wait_for(hold.with_name("waiting").exists)
        queued = [clients.submit(server.predict, "private " * count) for count in (9, 3)]
        wait_for(lambda: server.call("/predict", "").status == 503)
        assert server.predict("a").headers["Retry-After"] == "1"
        assert server.call("/health").status == 200
        server.process.send_signal(signal.SIGTERM)
        time.sleep(0.5)
        hold.unlink()
        assert [request.result().status for request in (held, *queued)] == [200, 500, 200]
        log = server.process.stderr.read()
        assert server.process.wait() == 0
    assert log == "warning: A prediction failed with RuntimeError.\n"


def test_the_page(tagger):
    with serving(tagger) as server, opened(f"{server.address}/") as page:
        page.fill("textarea", f"get me to oslo, {MARKUP}")
        for box in ("raw", "entities"):
            page.get_by_label(box).check()
        page.get_by_role("button", name="Predict").click()
        page.wait_for_selector("#answer td")
        assert re.search("oslo,?: city", page.inner_text("#answer"))
        assert "< img src" in page.inner_text("#answer")
        assert page.locator("img").count() == 0
