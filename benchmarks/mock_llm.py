"""A chat API on this machine, which answers by a function. The tests use it too."""

import json
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any


@dataclass
class Raw:
    """A response as it is sent. With the status 0, the connection is closed without one."""

    status: int
    body: Any = ""
    headers: dict[str, str] = field(default_factory=dict)


def completion(content: str | None, finish_reason: str = "stop", **message: Any) -> Raw:
    """Return the response for a reply."""
    choice = {"message": {"role": "assistant", "content": content} | message}
    choices = [choice | {"finish_reason": finish_reason}]
    return Raw(200, {"choices": choices, "usage": {"total_tokens": 10}})


@dataclass
class MockLLM:
    """`reply` maps a text to a `Raw` response, or to the JSON value that the LLM says."""

    reply: Callable[[str], Any]
    url: str = ""
    requests: list[dict[str, Any]] = field(default_factory=list)
    """The body of each request, with its `headers` and its `path`."""

    @property
    def texts(self) -> list[str]:
        """The texts that it was asked about, in order."""
        return [request["messages"][-1]["content"] for request in self.requests]


@contextmanager
def mock_llm(reply: Callable[[str], Any]) -> Iterator[MockLLM]:
    """Serve a `MockLLM` on a free port of the loopback address."""
    mock = MockLLM(reply)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            mock.requests.append(request | {"headers": dict(self.headers), "path": self.path})
            response = mock.reply(request["messages"][-1]["content"])
            if not isinstance(response, Raw):
                response = completion(json.dumps(response))
            if not response.status:
                return
            body = response.body if isinstance(response.body, str) else json.dumps(response.body)
            with suppress(ConnectionError):  # the client has not waited
                self.send_response(response.status)
                for name, value in response.headers.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body.encode())

        def log_message(self, *_: Any) -> None:
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 256

    with Server(("127.0.0.1", 0), Handler) as server:
        mock.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield mock
        finally:
            server.shutdown()
