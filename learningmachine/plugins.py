"""Register a user's own layers, metrics and callbacks."""

from collections.abc import Callable
from typing import Any, TypeVar

from learningmachine.errors import UserError, quoted, suggest
from learningmachine.problems.metrics.metric import kept, metric
from learningmachine.problems.problem import Outcome, Problem
from learningmachine.registry import CALLBACKS, LAYERS, METRICS

Entry = TypeVar("Entry", bound=Callable[..., Any])


def register_layer(name: str) -> Callable[[Entry], Entry]:
    """Let configs use the decorated subclass of `Layer` as `layer: NAME`."""
    return LAYERS.register(name)


def register_callback(name: str) -> Callable[[Entry], Entry]:
    """Let configs list the decorated subclass of `Callback` under `training.callbacks`."""
    return CALLBACKS.register(name)


def register_metric(
    name: str, problem: str, *, higher_is_better: bool = True
) -> Callable[[Entry], Entry]:
    """Let configs list the decorated function under `metrics`.

    The function takes a list of gold answers and a list of predicted ones, and returns a number.
    `problem` is the config's `problem`, or `multi_label`.
    """
    kinds = sorted({key.partition("/")[0] for key in METRICS})
    if problem not in kinds:
        raise UserError(f"there is no problem {quoted(problem)}. {suggest(problem, kinds)}")

    def register(function: Entry) -> Entry:
        def score(outcomes: list[Outcome], target: Problem) -> Any:
            gold = [answer for batch in outcomes for answer in target.spell(batch.gold)]
            predicted = [answer for batch in outcomes for answer in target.spell(batch.predicted)]
            return function(gold, predicted)

        traits = {"higher_is_better": higher_is_better, "takes_problem": True, "streams": False}
        metric(name, [problem], kept, **traits)(score)
        return function

    return register
