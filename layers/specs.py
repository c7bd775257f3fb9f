"""Specs, which describe the inputs and outputs of layers, and the check of a layer's wiring."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from learningmachine.config.sections import InputSection
from learningmachine.errors import UserError, counted, quoted


@dataclass(frozen=True)
class Axis:
    """An axis of positions along a text. Values whose axes are equal line up token by token."""

    name: str
    limit: int | None = None


@dataclass(frozen=True)
class Spec:
    """The shape of a layer's output: `[batch, *axes, width]`."""

    noun: ClassVar[str] = "a layer's output"

    width: int
    axes: tuple[Axis, ...] = ()

    @staticmethod
    def over(axes: tuple[Axis, ...], width: int) -> "Spec":
        """Return a Vector, Seq or Grid, according to the number of axes."""
        return (Vector, Seq, Grid)[len(axes)](width, axes)

    def with_width(self, width: int) -> Self:
        """Return a spec with the same positions and another number of features."""
        return replace(self, width=width)


class Vector(Spec):
    """One vector per text: `[batch, width]`."""

    noun = "one vector per text"


class Seq(Spec):
    """A vector per token: `[batch, time, width]`."""

    noun = "a vector per token"


class Grid(Spec):
    """A vector per pair of tokens: `[batch, time, other time, width]`."""

    noun = "a vector per pair of tokens"


@dataclass(frozen=True)
class Input:
    """One of the config's inputs, as the layer that reads it sees it."""

    noun: ClassVar[str]
    reader: ClassVar[str]
    """The layer that usually reads this kind of input."""

    name: str
    axes: tuple[Axis, ...]
    featurizer: Any
    """Makes the arrays that the reading layer's `forward` takes. It is still unfitted while the
    shapes are checked."""


class Text(Input):
    """A column of text."""

    noun, reader = "a text input", "Embedding"


class Category(Input):
    """A column of category names."""

    noun, reader = "a category input", "Categories"


class Number(Input):
    """A column of numbers."""

    noun, reader = "a number input", "Numbers"


_KINDS: dict[str, Any] = {k.__name__: k for k in (Spec, Vector, Seq, Grid, Text, Category, Number)}


def input_kind(cfg: InputSection) -> type[Input]:
    """Return Text, Category or Number, according to an input's `type`."""
    return _KINDS[cfg.type.title()]


@dataclass(frozen=True)
class InputSignature:
    """The kinds of input that a layer accepts, and the problems that it serves, if any.

    Both are read from the annotations of its constructor's positional parameters.
    """

    kinds: list[tuple[Any, ...]]
    required: int
    last_repeats: bool
    problems: set[str]
    is_head: bool

    @staticmethod
    def of(signature: dict[str, Any]) -> "InputSignature":
        """Build the input signature from the result of `options.signature_of`."""
        parameters = list(signature["positional"])
        takes_a_problem = parameters and "Problem" in parameters[0]["bases"]
        problems = set(parameters.pop(0)["classes"] if takes_a_problem else [])
        if not parameters or not all(p["classes"][0] in _KINDS for p in parameters):
            raise UserError(
                "this layer's constructor must take its inputs by position, each annotated as"
                " Vector, Seq or Grid. See docs/reference/plugins.md."
            )
        return InputSignature(
            kinds=[tuple(_KINDS[n] for n in p["classes"] if n in _KINDS) for p in parameters],
            required=sum(parameter["required"] for parameter in parameters),
            last_repeats=parameters[-1]["repeats"],
            problems=problems,
            is_head="Head" in signature["bases"],
        )

    @property
    def reads_data(self) -> bool:
        """Whether the layer takes the config's inputs, and not other layers."""
        return issubclass(self.kinds[0][0], Input)

    def serves(self, problem: type) -> bool:
        """Whether the layer serves this class of problem."""
        return any(base.__name__ in self.problems for base in problem.__mro__)

    def takes(self, count: int) -> bool:
        """Whether the layer can take `count` inputs."""
        return self.required <= count and (self.last_repeats or count <= len(self.kinds))

    def accepts(self, position: int, kind: type[Spec | Input]) -> bool:
        """Whether the input at `position` may be of this kind. `Spec` means an unknown shape."""
        return not self.reads_data if kind is Spec else issubclass(kind, self._kinds_at(position))

    def check(self, layer: str, names: Sequence[str], kinds: Sequence[type[Spec | Input]]) -> None:
        """Raise an error for the wrong number or kind of inputs."""
        if not self.takes(len(kinds)):
            wanted = counted(len(self.kinds), "input")
            if self.last_repeats:
                wanted = f"{self.required} or more inputs"
            elif self.required < len(self.kinds):
                wanted = f"{self.required} to {wanted}"
            raise UserError(
                f"{layer} takes {wanted}, but is given {len(kinds)}."
                " List them under `input`; Concat makes one of several."
            )
        for position, (name, kind) in enumerate(zip(names, kinds, strict=True)):
            if not self.accepts(position, kind):
                accepted = self._kinds_at(position)
                raise UserError(
                    f"{layer} needs {' or '.join(k.noun for k in accepted)}, but {quoted(name)}"
                    f" {'is' if issubclass(kind, Input) else 'gives'} {kind.noun}."
                    f" {self._suggest_fix(accepted, kind)}"
                )

    def _kinds_at(self, position: int) -> tuple[Any, ...]:
        return self.kinds[min(position, len(self.kinds) - 1)]

    def _suggest_fix(self, accepted: tuple[Any, ...], kind: type[Spec | Input]) -> str:
        if self.reads_data:
            return "Name one of that kind under `input`."
        if issubclass(kind, Input):
            return f"Put a layer that reads it first, such as {kind.reader}."
        if Vector in accepted:
            return "Put a Pool between them."
        if Seq in accepted and kind is Vector:
            return "Connect it to a layer before the pooling."
        return "Connect it to a layer of that kind."
