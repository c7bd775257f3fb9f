"""What `GET /metrics` tells Prometheus. No metric holds anything that a client sent."""

import threading
import time
from collections.abc import Iterator
from typing import Any

from aiohttp import web

from learningmachine.errors import RefusedError, import_extra
from learningmachine.model.drift import Tally
from learningmachine.model.model import Model, abstains
from learningmachine.problems.capabilities import Described
from learningmachine.web.http import Handler

_PREFIX = "learningmachine"
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)


class Metrics:
    """Counts the requests to `/predict`, and the model's answers, since the server started."""

    def __init__(self, model: Model) -> None:
        self._prometheus = prometheus = import_extra("prometheus_client", "serve", "`serve`")
        self._families = import_extra("prometheus_client.core", "serve", "`serve`")
        self._registry = prometheus.CollectorRegistry()
        common = {"namespace": _PREFIX, "registry": self._registry}
        self._requests = prometheus.Counter("requests", "Requests to predict.", **common)
        self._errors = prometheus.Counter("errors", "Requests that failed.", ["status"], **common)
        self._seconds = prometheus.Histogram(
            "request_seconds", "The time to answer a request.", buckets=_SECONDS, **common
        )
        self._by_llm = prometheus.Counter("llm_rows", "Rows sent to an LLM.", ["outcome"], **common)
        self._model, self._total, self._lock = model, Tally(), threading.Lock()
        self._registry.register(self)

    def timed(self, handler: Handler) -> Handler:
        """Return the handler with its requests, errors and time counted."""

        async def count(request: web.Request) -> web.StreamResponse:
            self._requests.inc()
            began = time.perf_counter()
            try:
                return await handler(request)
            except Exception as error:
                self._errors.labels(error.status if isinstance(error, RefusedError) else 500).inc()
                raise
            finally:
                self._seconds.observe(time.perf_counter() - began)

        return count

    def add(self, tally: Tally) -> None:
        """Count a batch's answers. Any thread may call this."""
        with self._lock:
            self._total.add(tally)

    def add_llm_rows(self, answered: int, failed: int) -> None:
        """Count the rows of a request that were sent to an LLM."""
        self._by_llm.labels("answered").inc(answered)
        self._by_llm.labels("failed").inc(failed)

    def response(self) -> web.Response:
        """Return the metrics in Prometheus' text format."""
        body = self._prometheus.generate_latest(self._registry)
        return web.Response(body=body, headers={"Content-Type": "text/plain; version=0.0.4"})

    def collect(self) -> Iterator[Any]:
        """Yield the counts of the answers, as Prometheus asks of a collector."""
        total, problems = Tally(), self._model.problems
        with self._lock:
            total.add(self._total)
        abstaining = [name for name, problem in problems.items() if abstains(problem)]
        accepted = {(name,): total.accepted[name] for name in abstaining}
        labels = {
            (target, label): 0
            for target, problem in problems.items()
            if isinstance(problem, Described)
            for label in problem.labels.names
        }
        labels |= {
            (t, label): n for t, counts in total.labels.items() for label, n in counts.items()
        }
        yield self._family("rows_total", "Rows predicted.", {(): total.rows})
        yield self._family("labels_total", "Labels predicted.", labels, "target", "label")
        yield self._family("accepted_total", "Rows whose answer is accepted.", accepted, "target")
        shares = {key: count / total.rows for key, count in accepted.items() if total.rows}
        yield self._family("accepted_share", "Their share of all rows.", shares, "target")
        if self._model.novelty_detector:
            yield self._family("judged_total", "Rows whose novelty is known.", {(): total.judged})
            yield self._family("novel_total", "Rows unlike the training data.", {(): total.novel})
            share = {(): total.novel / total.judged} if total.judged else {}
            yield self._family("novel_share", "Their share of the judged rows.", share)

    def _family(self, name: str, meaning: str, values: dict[Any, Any], *keys: str) -> Any:
        families = self._families
        kind = families.CounterMetricFamily if "_total" in name else families.GaugeMetricFamily
        family = kind(f"{_PREFIX}_{name}", meaning, labels=keys)
        for labels, value in values.items():
            family.add_metric([text.encode(errors="replace").decode() for text in labels], value)
        return family
