"""What a layer can be connected to, and what it is told of its inputs when it is built."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from learningmachine.config.sections import InputSection
from learningmachine.errors import UserError, counted, quoted


@dataclass(frozen=True)
class Axis:
    """Positions along a text. Values whose axes are equal line up token by token."""

    name: str
    limit: int | None = None


@dataclass(frozen=True)
class Spec:
    """The shape of what a layer gives: `[batch, *axes, width]`."""

    noun: ClassVar[str] = "a layer's output"

    width: int
    axes: tuple[Axis, ...] = ()

    @staticmethod
    def over(axes: tuple[Axis, ...], width: int) -> "Spec":
        """The kind of spec that has these axes."""
        return (Vector, Seq, Grid)[len(axes)](width, axes)

    def with_width(self, width: int) -> Self:
        """The same positions, with another number of features."""
        return replace(self, width=width)


class Vector(Spec):
    """`[batch, width]`."""

    noun = "one vector per text"


class Seq(Spec):
    """`[batch, time, width]`."""

    noun = "a vector per token"


class Grid(Spec):
    """`[batch, time, other time, width]`."""

    noun = "a vector per pair of tokens"


@dataclass(frozen=True)
class Input:
    """One of the config's inputs."""

    noun: ClassVar[str]
    reader: ClassVar[str]
    """The usual layer to read it with."""

    name: str
    axes: tuple[Axis, ...]
    featurizer: Any
    """The reading layer's, which makes the arrays that its `forward` takes. While the shapes are
    checked, it has seen no row."""


class Text(Input):
    """A column of text."""

    noun, reader = "a text input", "Embedding"


class Category(Input):
    """A column of names."""

    noun, reader = "a category input", "Categories"


class Number(Input):
    """A column of numbers."""

    noun, reader = "a number input", "Numbers"


_KINDS: dict[str, Any] = {k.__name__: k for k in (Spec, Vector, Seq, Grid, Text, Category, Number)}


def input_kind(cfg: InputSection) -> type[Input]:
    """The class of one of the config's inputs."""
    return _KINDS[cfg.type.title()]


@dataclass(frozen=True)
class InputSignature:
    """The kinds that each input may have, and the problems that the layer serves, if any.

    Both are read from the annotations of its constructor's positional parameters.
    """

    kinds: list[tuple[Any, ...]]
    required: int
    last_repeats: bool
    problems: set[str]
    is_head: bool

    @staticmethod
    def of(signature: dict[str, Any]) -> "InputSignature":
        """From what `options.signature_of` gives."""
        parameters = list(signature["positional"])
        takes_a_problem = parameters and "Problem" in parameters[0]["bases"]
        problems = set(parameters.pop(0)["classes"] if takes_a_problem else [])
        if not parameters or not all(own["classes"][0] in _KINDS for own in parameters):
            raise UserError(
                "this layer's constructor must take its inputs by position, each annotated as"
                " Vector, Seq or Grid. See docs/plugins.md."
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
        """Whether the layer takes such a problem."""
        return any(base.__name__ in self.problems for base in problem.__mro__)

    def takes(self, count: int) -> bool:
        """Whether the layer can have so many inputs."""
        return self.required <= count and (self.last_repeats or count <= len(self.kinds))

    def accepts(self, position: int, kind: type[Spec | Input]) -> bool:
        """Whether something fits an input. `Spec` is a layer's output of unknown shape."""
        return not self.reads_data if kind is Spec else issubclass(kind, self._kinds_at(position))

    def check(self, layer: str, names: Sequence[str], given: Sequence[type[Spec | Input]]) -> None:
        """Raise an error for the wrong number or kind of inputs."""
        if not self.takes(len(given)):
            wanted = counted(len(self.kinds), "input")
            if self.last_repeats:
                wanted = f"{self.required} or more inputs"
            elif self.required < len(self.kinds):
                wanted = f"{self.required} to {wanted}"
            raise UserError(
                f"{layer} takes {wanted}, but is given {len(given)}."
                " List them under `input`; Concat makes one of several."
            )
        for position, (name, kind) in enumerate(zip(names, given, strict=True)):
            if not self.accepts(position, kind):
                kinds = self._kinds_at(position)
                raise UserError(
                    f"{layer} needs {' or '.join(own.noun for own in kinds)}, but {quoted(name)}"
                    f" {'is' if issubclass(kind, Input) else 'gives'} {kind.noun}."
                    f" {self._fix(kinds, kind)}"
                )

    def _kinds_at(self, position: int) -> tuple[Any, ...]:
        return self.kinds[min(position, len(self.kinds) - 1)]

    def _fix(self, kinds: tuple[Any, ...], kind: type[Spec | Input]) -> str:
        if self.reads_data:
            return "Name one of that kind under `input`."
        if issubclass(kind, Input):
            return f"Put a layer that reads it first, such as {kind.reader}."
        if Vector in kinds:
            return "Put a Pool between them."
        if Seq in kinds and kind is Vector:
            return "Connect it to a layer before the pooling."
        return "Connect it to a layer of that kind."
