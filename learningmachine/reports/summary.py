"""How a report opens: the verdict in plain words, and what to do next."""

from collections.abc import Iterator
from typing import Any

from learningmachine.errors import counted
from learningmachine.pipeline.novelty import NOVEL
from learningmachine.reports.tables import Score, rows_of, scores_of
from learningmachine.reports.wording import number, percent

_IN_WORDS = {
    "accuracy": "It gets {share} of {things} right",
    "recall_at_1": "Its first answer is right for {share} of the questions",
    "exact_match": "It writes {share} of the answers exactly",
    "rmse": "Its predictions are typically off by {value} (RMSE)",
    "mae": "Its predictions are off by {value} on average",
    "span_f1": "It finds spans with an F1 of {share}, where 100% is all of them and no others",
    "micro_f1": "It gives labels with an F1 of {share}, where 100% is all of them and no others",
}
_REFUSALS = {
    "unsure": "for a low confidence",
    "novel": "that are unlike the training data",
    "rejected": "for their label",
}
_SMALL_GAIN = 0.01
_FEW_GROUPS = 0.9  # as a share of the rows


def verdict(run: dict[str, Any]) -> Iterator[str]:
    """A sentence or three for each target."""
    scores, config = {own.name: own for own in scores_of(run)}, run["config"]
    if rows_of(run) == "training":
        yield (
            "There is no score for new data, since no rows were held out. The figures for the"
            " training rows say only how well the model has learnt them by heart."
        )
        return
    for name, keys in config["targets"].items():
        prefix = f"{name}." * (len(config["targets"]) > 1)
        own = {n.removeprefix(prefix): s for n, s in scores.items() if n.startswith(prefix)}
        own = {n: s for n, s in own.items() if s.value is not None and n != "loss"}
        if not own:
            continue
        found = run["evidence"].get("targets", {}).get(name, {})
        metric = "recall_at_1" if "recall_at_1" in own else next(iter(own))
        text = _of_a_score(metric, own[metric], keys["problem"], found, run)
        if "coverage" in own and own["coverage"].value:
            text += (
                f" The model accepts {percent(own['coverage'].value)} of the rows, and"
                f" {percent(own['accepted_precision'].value)} of those are right. The rest need a"
                " person."
            )
        yield f"{name}: " * bool(prefix) + text


def _of_a_score(
    metric: str, score: Score, problem: str, found: dict[str, Any], run: dict[str, Any]
) -> str:
    phrase = _IN_WORDS.get(metric, f"Its {metric} is {{value}}")
    spelt = percent if "{share}" in phrase else number
    things = "the tokens" if problem == "tagging" else "the rows"
    text = phrase.format(share=percent(score.value), value=number(score.value), things=things)
    rows = counted(found["rows"], f"{rows_of(run)} row") if found else f"the {rows_of(run)} rows"
    if sample := run["metrics"].get("test_sample"):
        rows += f", drawn at random from {sample['of']:,}"
    if found and found.get("groups", found["rows"]) < _FEW_GROUPS * found["rows"]:
        rows += f" in {counted(found['groups'], 'group')}"
    text += f", on {rows}."
    if score.interval:
        text += " On more such rows, expect {} to {}.".format(*map(spelt, score.interval))
    if score.baseline is not None:
        text += f" With no model, {found['trivial']['rule']} scores {spelt(score.baseline)}."
    return text


def acceptance_rule(found: dict[str, Any]) -> str:
    """Return every condition under which a target's answers are accepted, or "" if all are."""
    precision, threshold = found.get("promise") or (None, None)
    refused = found.get("refused", {})
    conditions, reasons = [], []
    if threshold is not None:
        conditions.append(f"its confidence is {threshold} or more")
    if refused.get("novel") is not None:
        conditions.append(f"its row's novelty is under {NOVEL}")
    if refused.get("rejected"):
        conditions.append("it is not the `reject_label`")
    if not conditions or (precision and threshold is None):
        return ""
    text = f"An answer is accepted if {', and '.join(conditions)}."
    for key, reason in _REFUSALS.items():
        if refused.get(key):
            reasons.append(f"{refused[key]:,} {reason}")
    if reasons:
        text += f" Of these {found['rows']:,} rows, it refuses {', and '.join(reasons)}."
    if precision:
        text += (
            f" For rows like the validation rows, at least {percent(precision)} of the accepted"
            " answers are right, at 90% confidence. Other kinds of row may do worse."
        )
    return text


def next_steps(run: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Each step's title and reason. Code stands between backticks."""
    evidence, problems = run["evidence"], {t["problem"] for t in run["config"]["targets"].values()}
    if steps := evidence.get("cut_short"):
        yield "Train longer.", f"It was still learning when it ended, after {steps:,} steps."
    elif curve := evidence.get("learning_curve"):
        (half, before), (whole, after) = curve["points"][-2:]
        gain = after - before if curve["higher_is_better"] else (before - after) / (before or 1)
        change = (
            f"From {half:,} rows to {whole:,}, a linear model's {curve['metric']} went from"
            f" {number(before)} to {number(after)}"
        )
        if gain >= _SMALL_GAIN:
            yield "Label more rows.", f"{change}. Twice as many again may gain a little less."
        else:
            yield "More labels may not pay.", f"{change}, so look at the other steps first."
    sure = sum(own.get("sure_mistakes", 0) for own in evidence.get("targets", {}).values())
    if sure and problems <= {"classification", "tagging", "spans"}:
        yield (
            "Check the labels.",
            f"On {counted(sure, 'row')} it is at least 90% sure of another answer than the label,"
            " and often the label is at fault. `learningmachine audit` lists such training rows.",
        )
    layers = [entry.get("layer") for entry in run["config"]["architecture"]]
    if "retrieval" in problems and not layers:
        yield "Match by meaning.", "`template: pretrained` adds an encoder to the lexical search."
    elif (
        "retrieval" not in problems
        and run["metrics"].get("valid")
        and "leaderboard" not in run["metrics"]
    ):
        yield (
            "Try other models.",
            "`train --auto 300` tries pretrained encoders and blends for five minutes, and keeps"
            " the best.",
        )
    if (
        "coverage" not in run["metrics"].get("valid", {"coverage": None})
        and any(
            own["kind"] in ("classification", "retrieval") and own["mistakes"]
            for own in evidence.get("targets", {}).values()
        )
        and len(run["config"]["targets"]) == 1
    ):
        yield (
            "Hand the doubtful rows to a person.",
            "With `min_precision: 0.95` on the target, it accepts only answers that keep that"
            " precision.",
        )
