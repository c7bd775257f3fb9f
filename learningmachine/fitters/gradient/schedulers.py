"""Learning-rate schedulers by name, and how an optimizer follows them along the run."""

import functools
import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch.optim import Optimizer, lr_scheduler
from torch.optim.lr_scheduler import LambdaLR, LRScheduler, ReduceLROnPlateau

from learningmachine.config.training_section import MomentumSchedule
from learningmachine.errors import UserError
from learningmachine.fitters.gradient.early_stopping import Line
from learningmachine.options import Count, Fraction, NonNegativeFloat, PositiveInt, with_options_of
from learningmachine.registry import SCHEDULERS

_SUPPLIED = {"optimizer", "last_epoch", "scale_fn", "scale_mode", "verbose"}
_SUPPLIED |= {"total_steps", "epochs", "steps_per_epoch"}
_REFUSED = {
    "LambdaLR": "it takes a Python function",
    "MultiplicativeLR": "it takes a Python function",
    "SequentialLR": "it takes other schedulers as objects",
    "ChainedScheduler": "it takes other schedulers as objects",
}
SPAN_THE_RUN = {"OneCycleLR", "WarmupLinear", "WarmupCosine"}
_BY_STEP = {"CyclicLR", "Noam", "StepDecay", *SPAN_THE_RUN}
_TICKS_OF_THE_CLOCK = 1000


@SCHEDULERS.register("Noam")
def noam(
    optimizer: Optimizer,
    length: int | None,
    /,
    *,
    warmup: PositiveInt = 4000,
    model_size: PositiveInt | None = None,
) -> LRScheduler:
    """Rise in a straight line to the optimizer's rate, then fall by the root of the step.

    Args:
        warmup: The steps of the rise.
        model_size: With this, the peak is divided by the root of `model_size * warmup`.
    """
    peak = (model_size * warmup) ** -0.5 if model_size else 1.0
    return LambdaLR(optimizer, lambda n: peak * min((n + 1) / warmup, (warmup / (n + 1)) ** 0.5))


def _register_warmup(name: str, way: str, fall: Callable[[float], float]) -> None:
    def build(
        optimizer: Optimizer,
        total: int,
        /,
        *,
        warmup: NonNegativeFloat = 0.1,
        hold: NonNegativeFloat = 0.0,
        final_share: Fraction = 0.0,
    ) -> LRScheduler:
        """Rise in a straight line to the optimizer's rate, then fall {} until the run's end.

        Args:
            warmup: The steps of the rise, or below 1 their share of the run.
            hold: The step until which the rate stays at its peak, or below 1 its share of the run.
            final_share: The share of the rate that is left at the end.
        """
        rise, start = (round(n * total if n < 1 else n) for n in (warmup, hold))
        start = max(rise, start)

        def share(done: int) -> float:
            if done < rise:
                return (done + 1) / rise
            fallen = max(done - start, 0) / max(total - start, 1)
            return final_share + (1 - final_share) * fall(fallen)

        return LambdaLR(optimizer, share)

    build.__doc__ = (build.__doc__ or "").format(way)
    SCHEDULERS.register(name)(build)


_register_warmup("WarmupLinear", "in another", lambda done: max(0.0, 1 - done))
_register_warmup("WarmupCosine", "along a cosine", lambda done: (1 + math.cos(math.pi * done)) / 2)


@SCHEDULERS.register("StepDecay")
def step_decay(
    optimizer: Optimizer,
    length: int | None,
    /,
    *,
    start: Count,
    every: PositiveInt,
    factor: Fraction = 0.5,
    minimum_lr: NonNegativeFloat = 0.0,
) -> LRScheduler:
    """Hold the rate, then lower it at equal intervals.

    Args:
        start: The steps before the first drop.
        every: The steps between drops.
        factor: Each drop multiplies the rate by this.
        minimum_lr: The drops stop at this rate.
    """
    floor = min(1.0, minimum_lr / (optimizer.param_groups[0]["lr"] or 1))
    return LambdaLR(optimizer, lambda n: max(floor, factor ** max(0, (n - start) // every + 1)))


def _from_torch(name: str, optimizer: Optimizer, length: int | None, **options: Any) -> Any:
    if name == "OneCycleLR":
        options["total_steps"] = length
    return getattr(lr_scheduler, name)(optimizer, **options)


def _refusing(name: str) -> Callable[..., None]:
    def refuse(*arguments: Any) -> None:
        raise UserError(
            f"it cannot be driven from a config, since {_REFUSED[name]}. WarmupLinear,"
            " WarmupCosine, Noam and StepDecay cover the usual cases."
        )

    return refuse


for _name in lr_scheduler.__all__:
    _kind = getattr(lr_scheduler, _name)
    if _name in _REFUSED:
        SCHEDULERS.register(_name)(_refusing(_name))
    elif _kind is not LRScheduler:
        _without = _SUPPLIED | ({"mode"} if _kind is lr_scheduler.ReduceLROnPlateau else set())
        _build = functools.partial(_from_torch, _name)
        SCHEDULERS.register(_name)(with_options_of(_kind, _build, without=_without))


@dataclass(frozen=True)
class ScheduleContext:
    """What a schedule knows of the run: its length, and the score that it follows."""

    steps: int | None
    steps_per_epoch: int
    seconds: float | None
    metric: str
    higher_is_better: bool


class RateSchedule:
    """Drives a learning-rate scheduler.

    It has no state to store: a new one catches up with the run, under today's settings.
    """

    def __init__(self, optimizer: Optimizer, cfg: dict[str, Any], context: ScheduleContext) -> None:
        self._optimizer, self._context = optimizer, context
        self._start(cfg)

    def change(self, options: dict[str, Any]) -> None:
        """Go on under other options, as if they had been set from the first step."""
        self._start(self._cfg | options)

    def _start(self, cfg: dict[str, Any]) -> None:
        options, optimizer, context = dict(cfg), self._optimizer, self._context
        self._cfg, self._ticks = cfg, 0
        name, interval = options.pop("name"), options.pop("interval", None)
        self._by_step = interval == "step" if interval else name in _BY_STEP
        unit = 1 if self._by_step else context.steps_per_epoch
        length = options.pop("length", None) or (context.steps and -(-context.steps // unit))
        # Where only time ends the run, a schedule that spans it follows the clock.
        self._seconds = context.seconds if not length and name in SPAN_THE_RUN else None
        if self._seconds:
            length = _TICKS_OF_THE_CLOCK
            if max(options.get("warmup", 0), options.get("hold", 0)) >= 1:
                raise UserError(
                    f"{name}: with `max_seconds` alone, the steps are not known. Write `warmup`"
                    " and `hold` as shares of the run, such as 0.1, or set epochs or max_steps."
                )
        if name == ReduceLROnPlateau.__name__:
            if interval:
                raise UserError(f"{name} counts validations. Remove `interval`.")
            options["mode"] = "max" if context.higher_is_better else "min"
        try:
            self._scheduler = SCHEDULERS[name](optimizer, length, **options)
        except (UserError, ValueError, TypeError, ArithmeticError) as error:
            raise UserError(f"{name}: {error}") from None

    def follow(self, steps: int, epochs: int, history: list[Line], seconds: float) -> None:
        """Set the next step's rate, given the steps, epochs, validations and seconds so far."""
        on_scores = isinstance(self._scheduler, ReduceLROnPlateau)
        elapsed = steps if self._by_step else epochs
        due = len(history) if on_scores else elapsed
        if self._seconds:
            due = min(int(seconds / self._seconds * _TICKS_OF_THE_CLOCK), _TICKS_OF_THE_CLOCK - 1)
        while self._ticks < due:
            scores = [history[self._ticks]["valid"][self._context.metric]] if on_scores else []
            with warnings.catch_warnings(action="ignore"):  # of ticks with no optimizer step
                self._scheduler.step(*scores)
            self._ticks += 1


class MomentumTriangle:
    """A schedule under which the momentum falls, rises and then holds."""

    def __init__(self, optimizer: Optimizer, cfg: MomentumSchedule) -> None:
        self._optimizer, self._cfg = optimizer, cfg
        group = optimizer.param_groups[0]
        self._usual = group["betas"][0] if "betas" in group else group.get("momentum", 0)
        if not self._usual:
            raise UserError(
                f"{type(optimizer).__name__} has no momentum to schedule. Give it one, or choose"
                " an optimizer that has."
            )

    def follow(self, steps: int, epochs: int, history: list[Line], seconds: float) -> None:
        """Set the next step's momentum, given the steps and epochs so far."""
        cfg, group = self._cfg, self._optimizer.param_groups[0]
        done = steps if cfg.interval == "step" else epochs
        depth = max(0.0, min(done / cfg.fall, 1 - (done - cfg.fall) / cfg.rise))
        momentum = self._usual * (1 - depth * (1 - 1 / cfg.ratio))
        if "betas" in group:
            group["betas"] = (momentum, *group["betas"][1:])
        else:
            group["momentum"] = momentum
