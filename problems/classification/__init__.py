"""Classes for each row: one, or any number."""

from learningmachine.errors import UserError
from learningmachine.options import Name
from learningmachine.problems.classification.multi import MultiLabel
from learningmachine.problems.classification.single import Classification
from learningmachine.problems.problem import Problem, Target
from learningmachine.registry import PROBLEMS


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
) -> Problem:
    """Predict a class for each row, or several.

    Args:
        positive_label: The class that `f1`, `precision`, `recall`, `auc`, `map` and `mrr` are
            about. It is implied for the labels 0/1, false/true, no/yes, neg/pos and
            negative/positive.
        exact_labels: Keep labels apart that differ only in case or outer spaces.
        multi_label: A row can have any number of labels.
        separator: With `multi_label`, what stands between labels. By default, a comma.
        empty_means_none: With `multi_label`, an empty cell says that no label applies.
    """
    if not multi_label:
        if separator or empty_means_none:
            raise UserError("`separator` and `empty_means_none` need `multi_label: true`. Add it.")
        return Classification(target, positive_label, exact_labels)
    if positive_label is not None:
        raise UserError(
            "with `multi_label`, a metric names its label, as in f1@LABEL. Remove `positive_label`."
        )
    return MultiLabel(target, separator or ",", exact_labels, empty_means_none)
