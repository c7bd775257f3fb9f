"""Rank and compare several runs, from what they stored."""

import json
from typing import Any

from learningmachine.registry import METRICS
from learningmachine.reports.number_format import number
from learningmachine.reports.tables import Score, scores_of

Results = dict[str, Any]
"""What `RunFolder.results` returns."""


def why_incomparable(runs: list[Results]) -> str | None:
    """Return the reason why the runs' scores cannot be compared, or None if they can."""
    digests = [run["evidence"].get("scored_rows") for run in runs]
    if len(set(filter(None, digests))) > 1:
        return "The data differs: these runs were scored on different rows"
    if None in digests:
        return "Not every run has recorded which rows scored it, and they may differ"
    return None if shared_metric(runs) else "These runs share no metric"


def shared_metric(runs: list[Results]) -> str | None:
    """Return the first metric for which every run has a score."""
    names = [[score.name for score in scores_of(run) if score.value is not None] for run in runs]
    return next((name for name in names[0] if all(name in others for others in names)), None)


def lower_is_better(name: str) -> bool:
    """Return whether less is better for a score, which may be named `target.metric@label`."""
    base = name.partition("@")[0].rpartition(".")[2]
    metrics = (METRICS[key] for key in METRICS if key.endswith(f"/{base}"))
    return base == "loss" or not all(metric.higher_is_better for metric in metrics)


def score_of(run: Results, metric: str) -> Score | None:
    """Return a run's score for a metric, or None if it has none."""
    return next((score for score in scores_of(run) if score.name == metric), None)


def ranked(runs: list[Results]) -> list[Results]:
    """Return the runs with the best first, or in their given order if they cannot be compared."""
    metric = shared_metric(runs)
    if why_incomparable(runs) or not metric:
        return runs
    return sorted(runs, key=lambda run: _value_of(run, metric), reverse=not lower_is_better(metric))


def verdict(runs: list[Results]) -> str:
    """Return a sentence on which run leads and by how much. It makes no test of significance."""
    (best, second, *_), metric = ranked(runs), str(shared_metric(runs))
    top, below = _value_of(best, metric), _value_of(second, metric)
    if top == below:
        return f"{best['name']} and {second['name']} tie, with {metric} {number(top)}."
    way = "lower" if lower_is_better(metric) else "higher"
    return (
        f"{best['name']} leads: its {metric} is {number(top)}, which is {number(abs(top - below))}"
        f" {way} than that of {second['name']}."
    )


def describe_model(run: Results) -> str:
    """Return a few words that name a run's model: its members, or its layers."""
    if members := run["metrics"].get("blend"):
        return " + ".join(member["name"] for member in members)
    entries = run["config"]["architecture"]
    names = [str(e.get("model") or e.get("layer") or "").rpartition("/")[2] for e in entries]
    return ", ".join(dict.fromkeys(filter(None, names))) or "BM25"


def settings_of(runs: list[Results]) -> list[dict[str, Any]]:
    """Return each run's config, with its template and number of rows if all runs stored those."""
    titles = {"template": "template", "training_rows": "rows in data.train"}
    known = [key for key in titles if all(key in run["evidence"] for run in runs)]
    return [{titles[key]: run["evidence"][key] for key in known} | run["config"] for run in runs]


def differences(configs: list[dict[str, Any]]) -> dict[str, list[str]]:
    """Return each key in which the configs differ, with its value in each config.

    The options of layers count only where the layers are the same.
    """
    if len({tuple(e.get("layer") for e in config["architecture"]) for config in configs}) > 1:
        configs = [config | {"architecture": []} for config in configs]
    flat = [_flatten(config, "") for config in configs]
    return {
        key: [keys.get(key, "\N{EN DASH}") for keys in flat]
        for key in dict.fromkeys(key for keys in flat for key in keys)
        if len({keys.get(key, "null") for keys in flat}) > 1 and not _is_told_above(key, flat)
    }


def _is_told_above(key: str, flat: list[dict[str, str]]) -> bool:
    """Return whether a solver's key differs only in that a network lacks it. One line says that."""
    has_a_network = any("training.solver" in keys for keys in flat)
    is_agreed = len({keys[key] for keys in flat if key in keys}) == 1
    return key.startswith("training.solver.") and has_a_network and is_agreed


def _value_of(run: Results, metric: str) -> float:
    score = score_of(run, metric)
    assert score and score.value is not None
    return score.value


def _flatten(value: Any, key: str) -> dict[str, str]:
    """Return a nested config as a mapping from dotted keys to values as text."""
    if key == "architecture":
        value = {entry["id"]: {k: v for k, v in entry.items() if k != "id"} for entry in value}
    if not isinstance(value, dict):
        return {key: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}
    parts = (_flatten(item, f"{key}.{name}".removeprefix(".")) for name, item in value.items())
    return {name: text for part in parts for name, text in part.items()}
