"""Learning-rate schedulers by name: torch's, and our own."""

import functools
import math
from collections.abc import Callable
from typing import Any

from torch.optim import Optimizer, lr_scheduler
from torch.optim.lr_scheduler import LambdaLR, LRScheduler

from learningmachine.config.training import Interval
from learningmachine.errors import UserError
from learningmachine.options import Count, Fraction, NonNegativeFloat, PositiveInt, adapted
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


def usual_interval(name: str) -> Interval:
    """What a scheduler counts, where the config does not say."""
    return "step" if name in _BY_STEP else "epoch"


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
        final_share: Fraction = 0.0,
    ) -> LRScheduler:
        """Rise in a straight line to the optimizer's rate, then fall {} until the run's end.

        Args:
            warmup: The steps of the rise, or below 1 their share of the run.
            final_share: The share of the rate that is left at the end.
        """
        rise = round(warmup * total if warmup < 1 else warmup)

        def share(done: int) -> float:
            if done < rise:
                return (done + 1) / rise
            return final_share + (1 - final_share) * fall((done - rise) / max(total - rise, 1))

        return LambdaLR(optimizer, share)

    build.__doc__ = (build.__doc__ or "").format(way)
    SCHEDULERS.register(name)(build)


_register_warmup("WarmupLinear", "in another", lambda way: max(0.0, 1 - way))
_register_warmup("WarmupCosine", "along a cosine", lambda way: (1 + math.cos(math.pi * way)) / 2)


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


def _refuse(name: str, *arguments: Any) -> None:
    raise UserError(
        f"it cannot be driven from a config, since {_REFUSED[name]}. WarmupLinear, WarmupCosine,"
        " Noam and StepDecay cover the usual cases."
    )


for _name in lr_scheduler.__all__:
    _kind = getattr(lr_scheduler, _name)
    if _name in _REFUSED:
        SCHEDULERS.register(_name)(functools.partial(_refuse, _name))
    elif _kind is not LRScheduler:
        _without = _SUPPLIED | ({"mode"} if _kind is lr_scheduler.ReduceLROnPlateau else set())
        _build = functools.partial(_from_torch, _name)
        SCHEDULERS.register(_name)(adapted(_kind, _build, without=_without))
