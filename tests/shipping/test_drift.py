"""The warning of drift, and the server's metrics."""

import sys
import urllib.request
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from prometheus_client.parser import text_string_to_metric_families

from learningmachine.model import drift
from learningmachine.model.drift import Tally, drift_warnings
from tests.support import sample, write


@pytest.fixture
def warned(monkeypatch):
    """Simulates a validation and a file. It returns the share of 200 trials with a warning."""
    monkeypatch.setattr(drift, "classes_of", lambda problem: problem.names)

    def share(usual, now, held_out, rows, off_topic=0.0):
        random, names, count = np.random.default_rng(0), list(map(str, range(len(usual)))), 0
        for _ in range(200):
            counts = {"rows": held_out, "counts": random.multinomial(held_out, usual).tolist()}
            problem = SimpleNamespace(names=names, state={"answer_counts": counts})
            ranks = np.searchsorted(np.sort(random.random(held_out)), random.random(rows))
            novel = (ranks / held_out >= 0.98) | (random.random(rows) < off_topic)
            labels = Counter(dict(zip(names, random.multinomial(rows, now), strict=True)))
            tally = Tally(rows, labels={"t": labels}, judged=rows, novel=int(novel.sum()))
            count += any(drift_warnings(tally, {"t": problem}, held_out))
        return count / 200

    return share


@pytest.mark.parametrize(("held_out", "rows"), [(20, 2000), (100, 50), (100, 5000), (1000, 300)])
@pytest.mark.parametrize("usual", [[0.95, 0.05], [0.05] * 20])
def test_unshifted_rows_are_seldom_warned_of(warned, usual, held_out, rows):
    assert warned(usual, usual, held_out, rows) <= 0.05


def test_a_shift_is_warned_of_only_if_it_matters(warned):
    assert warned([0.95, 0.05], [0.75, 0.25], 300, 300) > 0.95
    assert warned([0.5, 0.5], [0.5, 0.5], 500, 1000, off_topic=0.1) > 0.95
    assert warned([0.5, 0.5], [0.47, 0.53], 10_000, 10_000) == 0


@pytest.mark.parametrize("name", ["default", "network"])
def test_predict_names_the_label_whose_share_has_jumped(cli, models, name):
    rows = sample("classification")
    flags = ["predict", "--model", models[name], "--data"]
    assert not cli(*flags, write("usual.tsv", rows)).err
    shifted = write("shifted.tsv", pd.concat([rows[:20], *[rows[rows.intent == "music"]] * 4]))
    assert 'of these rows are predicted as "music", against' in cli(*flags, shifted).err


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
def test_the_server_counts_requests_and_answers_and_shows_no_text(models):
    from tests.web.test_server import serving

    texts, token = ["play some jazz", "xqzt vrbk mmph zzkw qqpl", "play a song"], "Bearer secret"
    with serving(models["default"], LEARNINGMACHINE_TOKEN="secret") as server:
        body = {"rows": [{"text": text} for text in texts], "novelty": True}
        rows = server.call("/predict", body, Authorization=token).body["rows"]
        server.call("/predict", "private words", Authorization=token)
        server.call("/private-path")
        assert server.call("/metrics").status == 401
        request = urllib.request.Request(
            f"{server.address}/metrics", None, {"Authorization": token}
        )
        page = urllib.request.urlopen(request).read().decode()
    values = {
        (one.name.removeprefix("learningmachine_"), *one.labels.values()): one.value
        for family in text_string_to_metric_families(page)
        for one in family.samples
    }
    novel = sum(row["novelty"] >= 0.98 for row in rows)
    assert values["requests_total",] == values["request_seconds_count",] == 2
    assert (values["errors_total", "400"], values["rows_total",]) == (1, 3)
    assert values["novel_share",] == novel / 3 > 0
    labels = Counter({key[1]: count for key, count in values.items() if key[0] == "labels_total"})
    assert +labels == Counter(row["prediction"] for row in rows)
    assert not any(word in page for word in ("jazz", "xqzt", "private"))
