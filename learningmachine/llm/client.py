"""A client for the chat API that OpenAI, llama.cpp, Ollama and vLLM share."""

import email.utils
import http.client
import ipaddress
import json
import logging
import os
import random
import threading
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from learningmachine import __version__
from learningmachine.config.sections import LLMSection
from learningmachine.errors import UserError, quoted

log = logging.getLogger(__name__)

KEY = "LEARNINGMACHINE_LLM_KEY"
CUT_OFF, REFUSED, EMPTY, REJECTED = "cut off", "refused", "empty", "rejected by the server"
Message = dict[str, str]

_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 120.0
_MOST_BYTES, _CHARACTERS_SHOWN = 4_000_000, 300
_TRY_AGAIN = (408, 409, 429)  # and those from 500 on
_ABOUT_ONE_TEXT = (400, 413, 422)
_STOPPED = "the asking was stopped"


class Completion(NamedTuple):
    """What a call gave, why that is no answer if it is none, and the tokens that it cost."""

    content: str
    fault: str | None
    tokens: int


class CallError(Exception):
    """A text got no completion. Others may, unless the error `is_final`."""

    def __init__(self, reason: str, *, is_final: bool = False) -> None:
        super().__init__(reason)
        self.is_final = is_final
        self.summary = reason.partition(" (")[0]
        """The reason without the server's own words, which may quote a text or an account."""


class RejectedError(CallError):
    """The server will not take a request, as when its text is too long."""


class BudgetSpentError(Exception):
    """No call is left."""


class Budget:
    """Counts every request that may have reached the server. Threads can share it."""

    def __init__(self, calls: float, record: Callable[[int], None] = lambda _: None) -> None:
        self.left, self._record, self._lock = calls, record, threading.Lock()

    def spend(self) -> None:
        """Count a call before it is made, so that a kill cannot hide it."""
        with self._lock:
            if self.left < 1:
                raise BudgetSpentError
            self._record(1)
            self.left -= 1

    def refund(self) -> None:
        """Take back a call that could not be sent."""
        with self._lock:
            self._record(-1)
            self.left += 1


class _RetryError(Exception):
    """A failure that may pass. `seconds` is the pause that the server asks for."""

    def __init__(self, reason: str, seconds: float | None = None, *, was_sent: bool = True) -> None:
        super().__init__(reason)
        self.seconds, self.was_sent = seconds, was_sent


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """Leaves a redirect as an error, so that neither the key nor a text goes anywhere else."""

    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


class ChatClient:
    """Sends chats to one model. It retries, and learns which parameters the server refuses.

    Threads can share it. When the server says that it is busy, they all wait.
    """

    def __init__(
        self,
        url: str,
        model: str | None,
        budget: Budget,
        *,
        timeout: float = LLMSection.timeout,
        max_tokens: int = LLMSection.max_tokens,
        attempts: int = 5,
    ) -> None:
        is_local, self._key = _check_url(url), _read_key()
        self.url, self.budget = url.rstrip("/"), budget
        self.stop = threading.Event()
        """Once this is set, no further call is made."""
        self._closed = Future[Any]()
        self._timeout, self._attempts, self._not_before = timeout, attempts, 0.0
        # Ollama knows only `max_tokens`, and some of OpenAI's models only its successor.
        self._parameters: dict[str, Any] = {"temperature": 0, "max_tokens": max_tokens}
        self._parameters |= {"model": model} if model else {}
        self._refused: set[str] = set()
        proxies = urllib.request.ProxyHandler({} if is_local else None)
        self._opener = urllib.request.build_opener(_NoRedirects, proxies)
        if self._key and not is_local and urlsplit(url).scheme == "http":
            log.warning("%s is not https, so others on the network could read the key.", self.url)

    def complete(self, messages: list[Message], schema: dict[str, Any]) -> Completion:
        """Return the model's reply, which it is asked to give as JSON that fits `schema`."""
        failures, pause, refused = 0, 0.0, set(self._refused)
        while True:
            if self.stop.wait(max(pause, self._not_before - time.monotonic())):
                raise CallError(_STOPPED, is_final=True)
            self.budget.spend()
            try:
                outcome = self._call_until_closed(self._request_body(messages, schema, refused))
                if isinstance(outcome, Completion):
                    self._keep_leaving_out(refused)
                    return outcome
                refused |= outcome
            except _RetryError as error:
                if not error.was_sent:
                    self.budget.refund()
                pause = _FIRST_PAUSE * 2**failures * random.uniform(0.75, 1)
                if (failures := failures + 1) == self._attempts:
                    raise CallError(str(error), is_final=not error.was_sent) from None
                if error.seconds is not None:
                    self._not_before = time.monotonic() + (error.seconds or pause)
                    pause = 0

    def close(self) -> None:
        """Make no further call, and stop waiting for those that are under way."""
        self.stop.set()
        if not self._closed.done():
            self._closed.set_result(None)

    def _keep_leaving_out(self, refused: set[str]) -> None:
        """Note the parameters without which a call has worked. An error may name one by chance."""
        for name in sorted(refused - self._refused):
            self._refused.add(name)
            log.info("The server refuses `%s`, so the calls go without it.", name)

    def _request_body(
        self, messages: list[Message], schema: dict[str, Any], refused: set[str]
    ) -> dict[str, Any]:
        form = {"name": "answer", "strict": True, "schema": schema}
        body = self._parameters | {"messages": messages}
        body["response_format"] = {"type": "json_schema", "json_schema": form}
        if "max_tokens" in refused:
            body["max_completion_tokens"] = body["max_tokens"]
        return {name: value for name, value in body.items() if name not in refused}

    def _call_until_closed(self, body: dict[str, Any]) -> Completion | set[str]:
        """Make a request in a thread that holds up neither `close` nor the end of the process."""
        outcome = Future[Completion | set[str]]()

        def call() -> None:
            try:
                outcome.set_result(self._call(body))
            except Exception as error:
                outcome.set_exception(error)

        threading.Thread(target=call, daemon=True).start()
        if outcome not in wait([outcome, self._closed], return_when=FIRST_COMPLETED).done:
            raise CallError(_STOPPED, is_final=True)
        return outcome.result()

    def _call(self, body: dict[str, Any]) -> Completion | set[str]:
        """Make one request. Return its completion, or the parameters to try it again without."""
        headers = {"Content-Type": "application/json"}
        headers["User-Agent"] = f"learningmachine/{__version__}"
        if self._key:
            headers["Authorization"] = f"Bearer {self._key}"
        address, data = f"{self.url}/chat/completions", json.dumps(body, ensure_ascii=False)
        try:
            try:
                # For half an emoji, a server would refuse the whole request.
                request = urllib.request.Request(address, data.encode(errors="replace"), headers)
                response = self._opener.open(request, timeout=self._timeout)
            except urllib.error.HTTPError as error:
                response = error
            with response:
                content = response.read(_MOST_BYTES)
        except urllib.error.URLError as error:  # which is raised only until the request is out
            if isinstance(error.reason, BrokenPipeError | ConnectionResetError):
                # A server may hang up on one long text, and still take the others.
                raise _RetryError("the connection broke") from None
            reason = getattr(error.reason, "strerror", None) or error.reason
            raise _RetryError(f"it cannot be reached ({reason})", was_sent=False) from None
        except TimeoutError:
            raise _RetryError(f"it gave no answer within {self._timeout:g} s") from None
        except (OSError, http.client.HTTPException):
            raise _RetryError("the connection broke") from None
        if response.status == 200:
            return _completion_in(content)
        return self._handle_error(response.status, response.headers, content, body)

    def _handle_error(
        self, status: int, headers: Any, content: bytes, body: dict[str, Any]
    ) -> set[str]:
        """Raise the error that a status stands for, or return the parameters that it objects to."""
        said = content.decode(errors="replace")
        reason = f"it answered with status {status}{self._explanation_in(said)}"
        if status in _ABOUT_ONE_TEXT:
            if refused := _refused_parameters(said, body):
                return refused
            raise RejectedError(reason)
        if "insufficient_quota" in said or status == 402:
            raise CallError(f"the quota is spent: {reason}", is_final=True)
        if status in _TRY_AGAIN or status >= 500:
            seconds = _retry_after(headers)
            if seconds and seconds > _LONGEST_PAUSE:
                raise CallError(f"{reason}, and asks for {seconds:,.0f} s of rest", is_final=True)
            raise _RetryError(reason, seconds or (0 if status in (429, 503) else None))
        if status < 400:
            reason = "it redirects, which is never followed. Name the address that it leads to"
        elif status in (401, 403):
            reason += f". {'Check' if self._key else 'Set'} the key in {KEY}"
        elif status == 404:
            reason += ". Check the model's name, and the address, which mostly ends in /v1"
        raise CallError(reason, is_final=True)

    def _explanation_in(self, said: str) -> str:
        """Return the server's message in brackets. Some servers repeat the key in it."""
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            error = json.loads(said)["error"]
            said = str(error if isinstance(error, str) else error["message"])
        said = " ".join((said.replace(self._key, "***") if self._key else said).split())
        return f" ({''.join(filter(str.isprintable, said[:_CHARACTERS_SHOWN]))})" if said else ""


def _check_url(url: str) -> bool:
    """Refuse an address that cannot be a chat API's. Return whether it is on this machine."""
    try:
        parts = urlsplit(url)
        host, _ = parts.hostname, parts.port
        unquote(host or "").encode("idna")  # as connecting does, which fails on a..b
    except ValueError:
        host = None
    if host and (parts.username is not None or parts.query or parts.fragment):
        raise UserError(f"the address may hold no password and no `?`. Put a key in {KEY}.")
    if not host or parts.scheme not in ("http", "https") or not _is_printable_ascii(url):
        raise UserError(f"{quoted(url)} is no address. Write it like http://127.0.0.1:8080/v1.")
    with suppress(ValueError):
        address = ipaddress.ip_address(host)
        return address.is_loopback or address.is_unspecified  # servers print theirs as 0.0.0.0
    return host == "localhost"


def _read_key() -> str:
    key = os.environ.get(KEY, "").strip()
    if not _is_printable_ascii(key):
        raise UserError(f"{KEY} holds spaces or other signs that no key has. Set it again.")
    return key


def _is_printable_ascii(text: str) -> bool:
    return all("!" <= character <= "~" for character in text)


def _refused_parameters(said: str, body: dict[str, Any]) -> set[str]:
    """Return the optional parameters of a request that an error's text names."""
    signs = {
        "max_tokens": "max_completion_tokens" in said and "max_tokens" in said,
        "temperature": "temperature" in said,
        "response_format": "response_format" in said or "json_schema" in said,
    }
    return {name for name, is_named in signs.items() if is_named and name in body}


def _retry_after(headers: Any) -> float | None:
    """Return the seconds that a Retry-After header asks for, as a number or as a date."""
    value = headers.get("Retry-After", "")
    with suppress(ValueError):
        return max(0, float(value))
    with suppress(ValueError, OverflowError):
        return max(0, email.utils.parsedate_to_datetime(value).timestamp() - time.time())
    return None


def _completion_in(content: bytes) -> Completion:
    """Return the reply in a response's body."""
    try:
        body = json.loads(content)
        choice = body["choices"][0]
        text, ending = choice["message"].get("content"), choice.get("finish_reason")
        tokens = int((body.get("usage") or {}).get("total_tokens") or 0)
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
        raise _RetryError("its response is no chat completion") from None
    if choice["message"].get("refusal") or ending == "content_filter":
        return Completion("", REFUSED, tokens)
    if ending == "length":
        return Completion("", CUT_OFF, tokens)
    if not (isinstance(text, str) and text.strip()):
        return Completion("", EMPTY, tokens)
    return Completion(text, None, tokens)
