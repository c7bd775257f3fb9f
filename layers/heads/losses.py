"""The losses that a head can be given."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from learningmachine.errors import UserError, listed, quoted
from learningmachine.options import Choice, NonNegativeFloat, OneOf, Rule, as_list, with_options_of
from learningmachine.problems.capabilities import ClassWeights, Labelled, resolve_class_weights
from learningmachine.registry import LOSSES

Answer = Literal["class", "labels", "scaled", "number"]
PerItem = Callable[[Tensor, Tensor], Tensor]

_RESERVED_OPTIONS = {"weight", "pos_weight", "size_average", "reduce", "reduction", "ignore_index"}


@dataclass(frozen=True, kw_only=True)
class LossEntry:
    """The keys that every loss takes.

    Args:
        weight: This loss's factor, where a head has several.
    """

    weight: NonNegativeFloat = 1.0


_Named = Annotated[dict[str, Any], Choice(LOSSES, shared=LossEntry)]
Loss = Annotated[str, OneOf(LOSSES)] | _Named | Annotated[list[_Named], Rule(minItems=1)]


def _register_from_torch(name: str, transforms: dict[Answer, Callable[[Tensor], Tensor]]) -> None:
    """Register a torch loss, with the transform of the scores for each kind of answer it suits."""

    def build(**options: Any) -> dict[Answer, PerItem]:
        loss = getattr(nn, name)(reduction="none", **options)

        def compute(transform: Callable[[Tensor], Tensor], scores: Tensor, gold: Tensor) -> Tensor:
            if name == "BCELoss":  # it raises an error on targets outside [0, 1]
                gold = gold.clamp(0, 1)
            return loss(transform(scores), gold)

        return {answer: functools.partial(compute, transforms[answer]) for answer in transforms}

    LOSSES.register(name)(with_options_of(getattr(nn, name), build, without=_RESERVED_OPTIONS))


_register_from_torch("NLLLoss", {"class": lambda scores: scores.log_softmax(-1)})
_register_from_torch("BCELoss", {"labels": torch.sigmoid, "number": lambda p: p.clamp(0, 1)})
_FROM_SCORES: dict[tuple[Answer, ...], list[str]] = {
    ("class",): ["CrossEntropyLoss", "MultiMarginLoss"],
    ("labels", "number"): ["BCEWithLogitsLoss"],
    ("scaled", "number"): ["MSELoss", "L1Loss", "SmoothL1Loss", "HuberLoss"],
    ("number",): ["PoissonNLLLoss", "KLDivLoss", "SoftMarginLoss", "HingeEmbeddingLoss"],
}
for _answers, _names in _FROM_SCORES.items():
    for _name in _names:
        _register_from_torch(_name, dict.fromkeys(_answers, lambda scores: scores))


@LOSSES.register("Focal")
def focal(*, gamma: NonNegativeFloat = 2.0, detached: bool = False) -> dict[Answer, PerItem]:
    """Cross-entropy that counts for less where the model is already right.

    Args:
        gamma: How much less. With 0 it is plain cross-entropy.
        detached: Treat the focal factor as a constant, through which no gradient flows.
    """

    def make_focal(cross_entropy: Callable[..., Tensor]) -> PerItem:
        def loss(scores: Tensor, gold: Tensor) -> Tensor:
            plain = cross_entropy(scores, gold, reduction="none")
            factor = (-torch.expm1(-plain)).clamp(min=1e-12) ** gamma
            return (factor.detach() if detached else factor) * plain

        return loss

    return {
        "class": make_focal(functional.cross_entropy),
        "labels": make_focal(functional.binary_cross_entropy_with_logits),
    }


class Criterion:
    """The weighted sum of a head's losses, computed for each item."""

    def __init__(self, loss: Loss, answer: Answer) -> None:
        self._terms: list[tuple[float, PerItem]] = []
        for entry in as_list({"name": loss} if isinstance(loss, str) else loss):
            options = dict(entry)
            name, weight = options.pop("name"), options.pop("weight", LossEntry.weight)
            if answer not in LOSSES[name]():
                if answer == "scaled" and "number" in LOSSES[name]():
                    raise UserError(f"the loss {quoted(name)} needs `scaled: false`. Add it.")
                suitable = (other for other, build in LOSSES.items() if answer in build())
                raise UserError(
                    f"the loss {quoted(name)} does not suit this target."
                    f" Choose from {listed(suitable)}."
                )
            try:
                self._terms.append((weight, LOSSES[name](**options)[answer]))
                _check_options(self._terms[-1][1], answer)
            except (ValueError, RuntimeError) as error:
                raise UserError(f"the loss {quoted(name)} refuses its options: {error}") from None

    def __call__(self, scores: Tensor, gold: Tensor) -> Tensor:
        return torch.stack([weight * loss(scores, gold) for weight, loss in self._terms]).sum(0)


def _check_options(loss: PerItem, answer: Answer) -> None:
    """Call a loss on dummy scores, since torch checks some arguments only then."""
    scores = torch.zeros(1, 2, device="cpu")
    loss(scores, scores[:, 0].long() if answer == "class" else scores)


class ClassFactors(nn.Module):
    """The weight of each class in the loss."""

    per_class: Tensor

    def __init__(self, problem: Labelled, class_weights: ClassWeights) -> None:
        super().__init__()
        weights = resolve_class_weights(problem, class_weights)
        self._on_the_cpu = torch.tensor(weights, dtype=torch.float32)
        self.register_buffer("per_class", self._on_the_cpu, persistent=False)

    def forward(self, ids: Tensor) -> Tensor:
        """Look up the weights of class ids. Ids on the CPU do not wait for the device."""
        return (self._on_the_cpu if ids.is_cpu else self.per_class)[ids]


def ordinal_loss(scores: Tensor, gold: Tensor) -> Tensor:
    """Return the cross-entropy of "is it higher?", summed over the cuts between ordered classes."""
    logs = scores.float().log_softmax(1)
    lower, higher = logs.logcumsumexp(1)[:, :-1], logs.flip(1).logcumsumexp(1).flip(1)[:, 1:]
    is_higher = gold[:, None] > torch.arange(lower.shape[1], device=gold.device)
    return -torch.where(is_higher, higher, lower).sum(1)


def distillation_loss(scores: Tensor, soft: Tensor, temperature: float) -> Tensor:
    """Return the KL divergence from a teacher's probabilities, along the last axis.

    The factor keeps the gradient's size the same at any temperature. Padding, at -1, adds nothing.
    """
    teacher = functional.normalize(soft.clamp(min=0) ** (1 / temperature), p=1, dim=-1)
    student = (scores / temperature).log_softmax(-1)
    return temperature**2 * functional.kl_div(student, teacher, reduction="none").sum(-1)
