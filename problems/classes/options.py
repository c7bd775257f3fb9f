"""The options of `problem: classification`, and the problem that they add up to."""

from typing import Annotated

from learningmachine.data.tables.gathering import (
    Gathering,
    LevelColumns,
    RaterColumns,
    TickedColumns,
    Votes,
)
from learningmachine.errors import UserError
from learningmachine.options import Name, Rule
from learningmachine.problems.capabilities import Precision
from learningmachine.problems.classes.decision import Decision
from learningmachine.problems.classes.hierarchy import Hierarchy
from learningmachine.problems.classes.order import Order
from learningmachine.problems.classes.reading import ClassReader
from learningmachine.problems.classes.threshold import Threshold
from learningmachine.problems.classification import Classification
from learningmachine.problems.labels import FixedLabels, LabelsOption, Names
from learningmachine.problems.multi_label import MultiLabel
from learningmachine.problems.problem import Problem, Target
from learningmachine.registry import PROBLEMS

_Columns = Annotated[list[Name], Rule(minItems=1, uniqueItems=True)]
_DECISIONS = ("min_recall", "threshold", "ordered", "levels")


@PROBLEMS.register("classification")
def classification(
    target: Target,
    /,
    *,
    positive_label: str | float | bool | None = None,
    exact_labels: bool = False,
    multi_label: bool = False,
    separator: Name | None = None,
    empty_means_none: bool = False,
    names: list[Name] | None = None,
    labels: LabelsOption | None = None,
    min_precision: Precision | None = None,
    reject_label: str | float | bool | None = None,
    min_recall: Precision | None = None,
    threshold: Precision | None = None,
    raters: _Columns | Name | bool | None = None,
    ordered: bool = False,
    levels: str | None = None,
    from_columns: _Columns | None = None,
) -> Problem:
    """Predict a class for each row, or several.

    Args:
        positive_label: The class that `min_recall` and metrics such as `f1` and `auc` are about.
            It is implied for the labels 0/1, false/true, no/yes, neg/pos and negative/positive. Of
            two other `names` it is the second, and of any other two a rare one.
        exact_labels: Keep labels apart that differ only in case or outer spaces, and take a text
            such as `[18, 25]` for one name.
        multi_label: A row can have any number of labels.
        separator: With `multi_label` or `raters`, what stands between labels. By default, a comma.
        empty_means_none: An empty cell says that no label applies. Without `multi_label`, that is
            the class `none`.
        names: The names of the labels 0, 1, 2 and so on, or of the positions in `[1, 0, 0]`.
            Any key that names a label may then give its number instead.
        labels: The whole set of labels: a list, or a mapping to their descriptions. A row with
            another is a bad row. `few_shot` and an LLM read these texts too.
        min_precision: Accept only the most confident answers, so that this share of them is right.
        reject_label: A class, such as `other`, whose answers are never accepted.
        min_recall: Predict the `positive_label` readily enough to find this share of its rows.
        threshold: Or predict the `positive_label` from this probability on.
        raters: Several people have labelled each row. It lists a column for each of them; or is
            `true` if a cell lists the votes; or names the column that says who voted, if a text
            has a row for each vote.
        ordered: The labels are a scale: in the order of `labels` or `names`, or else numbers.
        levels: The labels are paths, such as billing/refund, with this between their levels.
        from_columns: A column for each label, which is ticked where it applies. That implies
            `multi_label`. With `levels`, a column for each level.
    """
    decision = Hierarchy(levels) if levels else Decision()
    if isinstance(labels, dict):
        labels = {decision.checked(label): text for label, text in labels.items()}
    elif labels:
        labels = list(map(decision.checked, labels))
    fixed = FixedLabels(labels, Names(names), exact=exact_labels)
    problem: Problem
    if multi_label:
        _refuse_beside_multi_label(target)
        problem = MultiLabel(
            target, separator or ",", exact_labels, empty_means_none, Names(names), fixed
        )
    else:
        _check_for_one_class(target, fixed)
        if threshold or min_recall:
            decision = Threshold(threshold, min_recall)
        elif ordered:
            first_metric = (target.cfg.metrics or ["qwk"])[0]
            decision = Order(list(fixed.descriptions) or names or [], first_metric)
        separator = separator or ("," if raters is True else None)
        reader = ClassReader(
            decision, Names(names), exact_labels, empty_means_none, bool(raters), separator
        )
        problem = Classification(
            target, reader, decision, fixed, positive_label, min_precision, reject_label
        )
    problem.gathering = _gathering(target.cfg.column, raters, from_columns, levels, separator)
    problem.training_columns = [raters] if isinstance(raters, str) else []
    return problem


def _check_for_one_class(target: Target, fixed: FixedLabels) -> None:
    options = target.cfg.options
    if fixed and len(fixed.descriptions) < 2:
        raise UserError("a classifier needs two `labels` or more. Add another.")
    if options.get("separator") and not options.get("raters"):
        raise UserError("`separator` needs `multi_label: true` or `raters`. Add one.")
    first, second, *_ = *filter(options.get, _DECISIONS), None, None
    if second:
        raise UserError(f"`{first}` and `{second}` are two ways to choose a label. Keep one.")


def _gathering(
    column: str,
    raters: list[str] | str | bool | None,
    from_columns: list[str] | None,
    levels: str | None,
    separator: str | None,
) -> Gathering | None:
    """Return how a target's labels get into its column, or None if they are there."""
    if raters and from_columns:
        raise UserError(
            "`raters` and `from_columns` both say where the labels are. For several raters of"
            " several labels, give each label a target under `targets`."
        )
    if from_columns:
        return (
            LevelColumns(column, from_columns, levels)
            if levels
            else TickedColumns(column, from_columns)
        )
    if isinstance(raters, list):
        return RaterColumns(column, raters)
    return Votes(column, [raters] if isinstance(raters, str) else [], separator) if raters else None


def _refuse_beside_multi_label(target: Target) -> None:
    options = target.cfg.options
    if options.get("min_precision") or options.get("reject_label") is not None:
        raise UserError(
            "`min_precision` and `reject_label` are for one class a row, and not for `multi_label`."
            " Remove them."
        )
    if key := next(filter(options.get, (*_DECISIONS, "raters")), None):
        raise UserError(
            f"`{key}` is for one class a row, and not for `multi_label`. Remove it, or give each"
            " label a target under `targets`."
        )
    if options.get("positive_label") is not None:
        raise UserError(
            "with `multi_label`, a metric names its label, as in f1@LABEL. Remove `positive_label`."
        )
