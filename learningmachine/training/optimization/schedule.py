"""Move an optimizer's rate and momentum along with the run."""

import warnings
from dataclasses import dataclass
from typing import Any

from torch.optim import Optimizer
from torch.optim.lr_scheduler import ReduceLROnPlateau

from learningmachine.config.training import MomentumSchedule
from learningmachine.errors import UserError
from learningmachine.registry import SCHEDULERS
from learningmachine.training.optimization.schedulers import SPAN_THE_RUN, usual_interval

_TICKS_OF_THE_CLOCK = 1000


@dataclass(frozen=True)
class Course:
    """What a schedule knows of the run: its length, and the score that it follows."""

    steps: int | None
    steps_per_epoch: int
    metric: str
    higher_is_better: bool
    seconds: float | None = None


class RateSchedule:
    """It has no state to store: a new one catches up with the run, under today's settings."""

    def __init__(self, optimizer: Optimizer, keys: dict[str, Any], course: Course) -> None:
        options, self._course, self._ticks = dict(keys), course, 0
        name, given = options.pop("name"), options.pop("interval", None)
        self._by_step = (given or usual_interval(name)) == "step"
        length = course.steps and -(
            -course.steps // (1 if self._by_step else course.steps_per_epoch)
        )
        # Where only time ends the run, a schedule that spans it follows the clock.
        self._seconds = course.seconds if not length and name in SPAN_THE_RUN else None
        if self._seconds:
            length = _TICKS_OF_THE_CLOCK
            if options.get("warmup", 0) >= 1:
                raise UserError(
                    f"{name}: with `max_seconds` alone, the steps are not known. Write `warmup`"
                    " as a share of the run, such as 0.1, or set epochs or max_steps."
                )
        if name == ReduceLROnPlateau.__name__:
            if given:
                raise UserError(f"{name} counts validations. Remove `interval`.")
            options["mode"] = "max" if course.higher_is_better else "min"
        try:
            self._scheduler = SCHEDULERS[name](optimizer, length, **options)
        except (UserError, ValueError, TypeError, ArithmeticError) as error:
            raise UserError(f"{name}: {error}") from None

    def follow(
        self, steps: int, epochs: int, history: list[dict[str, Any]], seconds: float
    ) -> None:
        """Set the rate for the step after so many steps, epochs, validations and seconds."""
        on_scores = isinstance(self._scheduler, ReduceLROnPlateau)
        due = len(history) if on_scores else steps if self._by_step else epochs
        if self._seconds:
            due = min(int(seconds / self._seconds * _TICKS_OF_THE_CLOCK), _TICKS_OF_THE_CLOCK - 1)
        while self._ticks < due:
            scores = [history[self._ticks]["valid"][self._course.metric]] if on_scores else []
            with warnings.catch_warnings(action="ignore"):  # of ticks with no optimizer step
                self._scheduler.step(*scores)
            self._ticks += 1


class MomentumTriangle:
    """The momentum falls, rises and then holds."""

    def __init__(self, optimizer: Optimizer, keys: MomentumSchedule) -> None:
        self._optimizer, self._keys = optimizer, keys
        group = optimizer.param_groups[0]
        self._usual = group["betas"][0] if "betas" in group else group.get("momentum", 0)
        if not self._usual:
            raise UserError(
                f"{type(optimizer).__name__} has no momentum to schedule. Give it one, or choose"
                " an optimizer that has."
            )

    def follow(
        self, steps: int, epochs: int, history: list[dict[str, Any]], seconds: float
    ) -> None:
        """Set the momentum for the step after so many steps and epochs."""
        keys, group = self._keys, self._optimizer.param_groups[0]
        done = steps if keys.interval == "step" else epochs
        depth = max(0.0, min(done / keys.fall, 1 - (done - keys.fall) / keys.rise))
        momentum = self._usual * (1 - depth * (1 - 1 / keys.ratio))
        if "betas" in group:
            group["betas"] = (momentum, *group["betas"][1:])
        else:
            group["momentum"] = momentum
