"""The real server, on loopback."""

import asyncio
import gc
import http.client
import json
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import jsonschema
import pytest

from learningmachine import LearningMachine
from learningmachine.cli.main import main
from learningmachine.storage.model_folder import load_model
from learningmachine.web import requests
from learningmachine.web.requests import parse_request
from tests.forking import Forked
from tests.support import HANG_SECONDS, ROOT, plain_config, sample, trained, write, write_lines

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

IMPATIENT = """
import resource
from learningmachine.web import http

http._CLIENT_SECONDS = http._GRACE_SECONDS = 0.5
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
"""
PATIENT = """
from learningmachine.web import http

http._CLIENT_SECONDS, http._GRACE_SECONDS = 1000, 10
"""
HEAD = b"POST /predict HTTP/1.1\r\nHost: localhost\r\n"
HALF_A_BODY = HEAD + b"Content-Length: 9999\r\n\r\n{"


class Server:
    def __init__(self, process):
        self.process, self.address = process, process.stderr.readline().split()[-1]
        self.port = int(self.address.rpartition(":")[2])

    def call(self, path, body=None, **headers):
        body = json.dumps(body) if isinstance(body, dict) else body
        with closing(
            http.client.HTTPConnection("127.0.0.1", self.port, timeout=HANG_SECONDS)
        ) as connection:
            connection.request("GET" if body is None else "POST", path, body, headers)
            response = connection.getresponse()
            response.body = json.loads(response.read())
        return response

    def predict(self, *texts, **options):
        return self.call("/predict", {"rows": [{"text": text} for text in texts], **options})

    def connect(self, data=b""):
        connection = socket.create_connection(("127.0.0.1", self.port), timeout=HANG_SECONDS)
        connection.sendall(data)
        return connection

    def raw(self, data):
        with self.connect(HEAD + data) as connection:
            return int(connection.recv(4096).split()[1])

    def stop(self):
        """What it has logged."""
        self.process.terminate()
        assert self.process.wait(HANG_SECONDS) == 0
        return self.process.stderr.read()


@contextmanager
def serving(model, *flags, start=Forked, **variables):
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
    with start(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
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
    with serving(shop, "--max-rows=50", "--max-bytes=20000", start=subprocess.Popen) as running:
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


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("port", [-1, 65536])
def test_a_port_out_of_range_is_refused_and_leaves_no_socket_open(port, shop, refused):
    assert "--port from 0 to 65535" in refused("serve", "--model", shop, f"--port={port}")
    gc.collect()  # an open socket warns as it is collected


OTHER_SITES = [
    {"Host": "site.invalid"},
    {"Host": "localhost.site.invalid:8000"},
    {"Host": "127.0.0.1.site.invalid"},
    {"Host": "[::1"},
    {"Origin": "https://site.invalid"},
    {"Origin": "null"},
    {"Host": "site.invalid", "Origin": "http://site.invalid"},
]


def test_on_loopback_other_sites_are_refused(server):
    for headers in OTHER_SITES:
        assert server.call("/model", **headers).status == 403
        refusal = server.call("/predict", {"rows": [GOOD]}, **headers)
        assert refusal.status == 403 and "LEARNINGMACHINE_TOKEN" in refusal.body["detail"]
    for host in ("LocalHost", "localhost:9000", "[::1]:8000", "127.0.0.1"):  # a tunnel has any port
        headers = {"Host": host, "Origin": f"http://{host}"}
        assert server.call("/predict", {"rows": [GOOD]}, **headers).status == 200


def test_with_a_token_a_reverse_proxy_may_pass_on_its_own_name(shop):
    proxy = {"Host": "models.invalid", "Origin": "https://models.invalid"}
    with serving(shop, LEARNINGMACHINE_TOKEN="sesame") as server:
        assert server.call("/health", **proxy).status == 200
        assert server.call("/predict", {"rows": [GOOD]}, **proxy).status == 401
        proxy["Authorization"] = "Bearer sesame"
        assert server.call("/predict", {"rows": [GOOD]}, **proxy).status == 200


def test_beyond_loopback_it_needs_a_token_or_the_flag(shop, refused, monkeypatch):
    command = ("serve", "--model", shop, "--port=0")
    for host in ("0.0.0.0", ""):
        message = refused(*command, "--host", host)
        assert "LEARNINGMACHINE_TOKEN" in message and "--no-token" in message
    with serving(shop, "--host=0.0.0.0", "--no-token") as server:
        assert server.call("/model", Host="models.invalid").status == 200
    with serving(shop, "--host=0.0.0.0", LEARNINGMACHINE_TOKEN="sesame") as server:
        assert server.call("/model").status == 401
    monkeypatch.setenv("LEARNINGMACHINE_TOKEN", "sesame")
    assert "drop the flag" in refused(*command, "--no-token")


def wait_for(condition):
    deadline = time.monotonic() + HANG_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def slow_model():
    plugin = write("slow.py", f"{SLOW}# {Path.cwd()}")  # the same code would not be run again
    config = plain_config()
    config["architecture"] = [*config["architecture"], {"layer": "Slow"}]
    LearningMachine(config | {"plugins": [plugin]}).train()
    return plugin


def test_a_full_queue_a_failure_and_sigterm():
    plugin, hold, _ = slow_model(), write("hold", ""), write("fail", "")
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
        wait_for(lambda: not listens(server))
        hold.unlink()
        assert [request.result().status for request in (held, *queued)] == [200, 500, 200]
        log = server.process.stderr.read()
        assert server.process.wait() == 0
    assert log == "warning: A prediction failed with RuntimeError.\n"


def test_short_requests_pass_a_long_one():
    plugin, hold = slow_model(), write("hold", "")
    with ThreadPoolExecutor(2) as clients, serving("run", "--plugin", plugin) as server:
        long = clients.submit(server.predict, ("a" * 5000 + " ") * 7)
        wait_for(hold.with_name("waiting").exists)
        assert clients.submit(server.predict, "play jazz").result(HANG_SECONDS).status == 200
        assert not long.done()
        hold.unlink()
        assert long.result().status == 200


def test_a_batch_is_no_larger_than_a_request_may_be(shop, monkeypatch):
    model, body, batches = load_model(shop), json.dumps({"rows": [GOOD]}).encode(), []

    def answer_all(model, questions, count):
        batches.append(len(questions))
        return ["{}"] * len(questions)

    async def ask():
        batcher = requests.Batcher(model, 99, batch_bytes=3 * len(body), max_queue=99, count=None)
        await asyncio.gather(*(batcher.answer(parse_request(body, model, 1)) for _ in range(7)))

    monkeypatch.setattr(requests, "answer_all", answer_all)
    asyncio.run(ask())
    assert batches == [3, 3, 1]


def test_other_paths_methods_and_headers(server):
    assert server.call("/health", Cookie="a" * 12_000).status == 200
    assert server.call("/nothing").body == {"detail": "Not Found"}
    assert (server.call("/predict").status, server.call("/predict").headers["Allow"]) == (
        405,
        "POST",
    )
    moved = server.call("/predict/", {"rows": []})
    assert (moved.status, moved.headers["Location"]) == (307, "/predict")


def until_closed(connection):
    with connection:
        return b"".join(iter(lambda: connection.recv(2**16), b""))


def refuses_more(connection):
    with suppress(ConnectionError):
        connection.sendall(b"a")
        return False
    return True


@pytest.fixture(scope="module")
def impatient(shop, tmp_path_factory):
    plugin = write(tmp_path_factory.mktemp("plugin") / "impatient.py", IMPATIENT)
    with serving(shop, "--plugin", plugin, "--max-bytes=9000000") as running:
        yield running


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (b"", b""),
        (HEAD, b""),
        (HALF_A_BODY, b"408"),
        (b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\nGET /hea", b"200"),
    ],
    ids=["nothing", "half a header", "half a body", "half a second request"],
)
def test_a_silent_client_is_dropped(impatient, sent, status):
    assert until_closed(impatient.connect(sent))[9:12] == status


@pytest.mark.parametrize("start", [HEAD + b"Slow: ", HALF_A_BODY], ids=["header", "body"])
def test_a_trickle_is_dropped(impatient, start):
    with impatient.connect(start) as connection:
        wait_for(lambda: time.sleep(0.05) or refuses_more(connection))


def test_a_client_that_never_reads_is_dropped(impatient):
    # The answer echoes the rows with each letter as six, which no socket's buffer holds.
    rows = [GOOD | {"note": "é" * 900_000}] * 4
    body = json.dumps({"rows": rows}, ensure_ascii=False).encode()
    with impatient.connect(
        HEAD + b"Content-Length: %d\r\n\r\n%b" % (len(body), body)
    ) as connection:
        assert connection.recv(12) == b"HTTP/1.1 200"
        wait_for(lambda: time.sleep(0.05) or refuses_more(connection))


def test_it_recovers_from_the_limit_of_open_files_and_logs_little(shop):
    with (
        serving(shop, "--plugin", write("impatient.py", IMPATIENT)) as server,
        ExitStack() as stack,
    ):
        for _ in range(100):
            stack.enter_context(server.connect())
        assert server.call("/health").status == 200
        assert server.raw(b"private\0: private\r\n\r\n") == 400
        server.connect(HALF_A_BODY).close()
        log = server.stop().splitlines()
    assert len(log) <= 2  # a minute may have turned
    assert set(log) == {
        "warning: New connections must wait: Too many open files. Raise `ulimit -n`."
    }


def test_sigterm_waits_for_a_body_on_its_way_and_for_no_silent_client(shop):
    body = json.dumps({"rows": [GOOD]}).encode()
    head = HEAD + b"Expect: 100-continue\r\nContent-Length: %d\r\n\r\n" % len(body)
    with serving(shop, "--plugin", write("patient.py", PATIENT)) as server:
        idle, half, stalled, late = map(server.connect, (b"", HEAD, head, head))
        assert all(b"100 Continue" in connection.recv(99) for connection in (stalled, late))
        server.process.terminate()
        wait_for(lambda: not listens(server))
        late.sendall(body)
        statuses = [until_closed(connection)[9:12] for connection in (idle, half, stalled, late)]
        assert statuses == [b"", b"", b"503", b"200"]
        assert (server.process.wait(HANG_SECONDS), server.process.stderr.read()) == (0, "")


def listens(server):
    with suppress(ConnectionError), server.connect():
        return True
    return False
