"""The opening of a report: the verdict in plain words, and what to do next."""

from collections.abc import Iterator
from typing import Any

from learningmachine.errors import counted, quoted
from learningmachine.model.novelty import NOVEL
from learningmachine.reports.cascade import describe_teaching
from learningmachine.reports.number_format import number, percent
from learningmachine.reports.tables import Score, rows_of, scores_of

_METRIC_PHRASES = {
    "accuracy": "It gets {share} of {things} right",
    "recall_at_1": "Its first answer is right for {share} of the questions",
    "exact_match": "It writes {share} of the answers exactly",
    "rmse": "Its predictions are typically off by {value} (RMSE)",
    "mae": "Its predictions are off by {value} on average",
    "qwk": "It agrees with the labels at a kappa of {value}, where 1 is always and 0 is by chance",
    "average_precision": "Over all thresholds, its average precision is {share}",
    "macro_f1": "Its F1, averaged over the labels so that rare ones count as much, is {share}",
    "span_f1": "It finds spans with an F1 of {share}, where 100% is all of them and no others",
    "micro_f1": "It gives labels with an F1 of {share}, where 100% is all of them and no others",
}
_REFUSALS = {
    "unsure": "for a low confidence",
    "novel": "that are unlike the training data",
    "rejected": "for their label",
}
_SMALL_GAIN, _CLEAR_GAIN, _GOOD_RECALL = 0.01, 0.02, 0.9
_FEW_GROUPS = 0.9  # as a share of the rows


def verdict(run: dict[str, Any]) -> Iterator[str]:
    """Yield a few sentences for each target on how good the model is."""
    all_scores, targets = scores_of(run), run["config"]["targets"]
    if rows_of(run) == "training":
        yield (
            "There is no score for new data, since no rows were held out. The figures for the"
            " training rows say only how well the model has learnt them by heart."
        )
        return
    for name, keys in targets.items():
        prefix = f"{name}." if len(targets) > 1 else ""
        scores = {
            score.name.removeprefix(prefix): score
            for score in all_scores
            if score.name.startswith(prefix) and score.value is not None
        }
        scores.pop("loss", None)
        if not scores:
            continue
        evidence = run["evidence"].get("targets", {}).get(name, {})
        metric = "recall_at_1" if "recall_at_1" in scores else next(iter(scores))
        text = _describe_score(metric, scores[metric], keys["problem"], evidence, run)
        if focus := evidence.get("focus"):
            text = f"{_describe_focus(focus)} {text}"
        if "within_one" in scores:
            text += f" It is at most one step off for {percent(scores['within_one'].value)}."
        if "coverage" in scores and scores["coverage"].value:
            text += (
                f" The model accepts {percent(scores['coverage'].value)} of the rows, and"
                f" {percent(scores['accepted_precision'].value)} of those are right. The rest need"
                " a person."
            )
        if "path_coverage" in scores and scores["path_coverage"].value:
            text += (
                " With answers that stop at a parent, it answers"
                f" {percent(scores['path_coverage'].value)} of the rows, and"
                f" {percent(scores['path_precision'].value)} of those rightly."
            )
        yield f"{name}: {text}" if prefix else text
    if rows_of(run) == "model-labelled":
        yield (
            "That is agreement with the LLM, and no score: where the LLM is wrong, a model that"
            " copies it counts as right. Only rows that a person has checked can tell."
        )
    if usage := run["metrics"].get("llm"):
        yield describe_teaching(usage)


def _describe_focus(focus: dict[str, Any]) -> str:
    """Return a sentence on the recall and the precision of the class that matters most."""
    label, rows = quoted(focus["label"]), counted(focus["rows"], "row")
    if not focus["predicted"]:
        return f"It finds none of the {rows} of {label}."
    recall, precision = (
        "{} ({} to {})".format(*map(percent, focus[n])) for n in ("recall", "precision")
    )
    return (
        f"It finds {recall} of the {rows} of {label}, and {precision} of the rows that it calls"
        f" {label} are right."
    )


def threshold_rule(focus: dict[str, Any]) -> str:
    """Return when the class in focus is predicted, and what is promised of that."""
    label = quoted(focus["label"])
    if "threshold" not in focus:
        return f"A row is called {label} where that is its likeliest class."
    text = f"A row is called {label} if the probability of that is {focus['threshold']:g} or more."
    if recall := focus["min_recall"]:
        text += (
            f" For rows like the validation rows, that finds at least {percent(recall)} of them in"
            " nine trainings of ten. No row that is scored here has chosen its own threshold."
        )
    return text


def _steps_for_a_rare_class(
    focus: dict[str, Any], has_two_classes: bool
) -> Iterator[tuple[str, str]]:
    label = quoted(focus["label"])
    if focus["recall"][0] < _GOOD_RECALL and focus["can_take_a_threshold"]:
        precision = next(p for recall, p, _ in focus["curve"] if recall >= _GOOD_RECALL)
        keys = f"min_recall: {_GOOD_RECALL}" + (
            "" if has_two_classes else f"` and `positive_label: {label}"
        )
        yield (
            f"Choose how many {label} rows to catch.",
            f"With `{keys}` on the target it finds nine in ten, and about {percent(precision)} of"
            " the rows that it then flags are right.",
        )
    if min(focus["recall"][0], focus["precision"][0]) < _GOOD_RECALL:
        yield (
            f"Label more {label} rows.",
            "They teach far more than further rows of the other classes. To find some, `predict"
            " --probabilities` on unlabelled rows, and read those that it rates highest.",
        )


def _describe_score(
    metric: str, score: Score, problem: str, evidence: dict[str, Any], run: dict[str, Any]
) -> str:
    """Return sentences on a score, the rows that gave it, its interval and its baseline."""
    phrase = _METRIC_PHRASES.get(metric.partition("@")[0], f"Its {metric} is {{value}}")
    if rows_of(run) == "model-labelled" and metric == "accuracy":
        phrase = "It agrees with the LLM on {share} of the rows"
    spell = percent if "{share}" in phrase else number
    things = "the tokens" if problem == "tagging" else "the rows"
    text = phrase.format(share=percent(score.value), value=number(score.value), things=things)
    source = rows_of(run)
    rows = counted(evidence["rows"], f"{source} row") if evidence else f"the {source} rows"
    if sample := run["metrics"].get("test_sample"):
        rows += f", drawn at random from {sample['of']:,}"
    if evidence and evidence.get("groups", evidence["rows"]) < _FEW_GROUPS * evidence["rows"]:
        rows += f" in {counted(evidence['groups'], 'group')}"
    text += f", on {rows}."
    if score.interval:
        text += " On more such rows, expect {} to {}.".format(*map(spell, score.interval))
    if score.baseline is not None:
        # By a metric that ranks, the commonest class is no better than any other constant.
        rule = "a guess" if metric.startswith("average_precision") else evidence["trivial"]["rule"]
        text += f" With no model, {rule} scores {spell(score.baseline)}."
    return text


def acceptance_rule(evidence: dict[str, Any]) -> str:
    """Return every condition under which a target's answers are accepted, or "" if all are."""
    precision, threshold = evidence.get("promise") or (None, None)
    refused = evidence.get("refused", {})
    conditions = []
    if threshold is not None:
        conditions.append(f"its confidence is {threshold} or more")
    if refused.get("novel") is not None:
        conditions.append(f"its row's novelty is under {NOVEL}")
    if refused.get("rejected"):
        conditions.append("it is not the `reject_label`")
    if not conditions or (precision and threshold is None):
        return ""
    text = f"An answer is accepted if {', and '.join(conditions)}."
    reasons = [f"{refused[key]:,} {why}" for key, why in _REFUSALS.items() if refused.get(key)]
    if reasons:
        text += f" Of these {evidence['rows']:,} rows, it refuses {', and '.join(reasons)}."
    if precision:
        text += (
            f" For rows like the validation rows, at least {percent(precision)} of the accepted"
            " answers are right, at 90% confidence. Other kinds of row may do worse."
        )
    return text


def next_steps(run: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield a title and a reason for each suggested next step. Code stands between backticks."""
    evidence, metrics = run["evidence"], run["metrics"]
    problems = {target["problem"] for target in run["config"]["targets"].values()}
    targets, rare_steps = evidence.get("targets", {}).values(), list[tuple[str, str]]()
    for target in (target for target in targets if target.get("focus")):
        labels = {label for pair in target["confusions"] for label in pair[:2]}
        rare_steps += _steps_for_a_rare_class(target["focus"], len(labels) == 2)
    if rows_of(run) == "model-labelled":
        yield (
            "Get a real score.",
            "`learningmachine label FILE --target COLUMN --check-llm RUN` shows you random texts"
            " with the LLM's answers, to confirm or correct.",
        )
    yield from rare_steps
    if steps := evidence.get("cut_short"):
        yield "Train longer.", f"It was still learning when it ended, after {steps:,} steps."
    elif curve := evidence.get("learning_curve"):
        (half, before), (whole, after) = curve["points"][-2:]
        gain = after - before if curve["higher_is_better"] else (before - after) / (before or 1)
        change = (
            f"From {half:,} rows to {whole:,}, a linear model's {curve['metric']} went from"
            f" {number(before)} to {number(after)}"
        )
        noise = curve.get("noise", 0)
        if gain >= max(_SMALL_GAIN, noise):
            yield "Label more rows.", f"{change}. Twice as many again may gain a little less."
        elif gain + noise >= _CLEAR_GAIN:
            yield "It is not clear what more labels would gain.", f"{change}, which can be chance."
        elif not rare_steps:
            yield "More labels may not pay.", f"{change}, so look at the other steps first."
    sure_mistakes = sum(target.get("sure_mistakes", 0) for target in targets)
    if (
        sure_mistakes
        and "llm" not in metrics
        and problems <= {"classification", "tagging", "spans"}
    ):
        yield (
            "Check the labels.",
            f"On {counted(sure_mistakes, 'row')} it is at least 90% sure of another answer than"
            " the label, and often the label is at fault. `learningmachine audit` lists such"
            " training rows.",
        )
    layers = [entry.get("layer") for entry in run["config"]["architecture"]]
    if "retrieval" in problems and not layers:
        yield "Match by meaning.", "`template: pretrained` adds an encoder to the lexical search."
    elif "retrieval" not in problems and metrics.get("valid") and "leaderboard" not in metrics:
        yield (
            "Try other models.",
            "`train --auto 300` tries pretrained encoders and blends for five minutes, and keeps"
            " the best.",
        )
    accepts_all = "valid" in metrics and "coverage" not in metrics.get(
        "agreement", metrics["valid"]
    )
    could_abstain = any(
        target["kind"] in ("classification", "retrieval") and target["mistakes"]
        for target in targets
    )
    if accepts_all and could_abstain and not rare_steps and len(run["config"]["targets"]) == 1:
        yield (
            "Hand the doubtful rows to a person.",
            "With `min_precision: 0.95` on the target, it accepts only answers that keep that"
            " precision.",
        )
