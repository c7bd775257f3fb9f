"""What a layer is told about its inputs when it is built."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self, TypeVar

from learningmachine.data.views.view import View

SomeView = TypeVar("SomeView", bound=View)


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
    supply: Callable[[Any], Any]

    def request(self, view: SomeView) -> SomeView:
        """Declare the view that the layer's `forward` takes, and get it as fitted to the data.

        While the wiring is checked no data has been read, and so the view is empty.
        """
        supplied: SomeView = self.supply(view)
        return supplied


class Text(Input):
    """A column of text."""

    noun, reader = "a text input", "Embedding"


class Category(Input):
    """A column of names."""

    noun, reader = "a category input", "Categories"


class Number(Input):
    """A column of numbers."""

    noun, reader = "a number input", "Numbers"
