"""What a layer can be connected to, as its constructor's annotations say."""

import inspect
import typing
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from learningmachine.errors import UserError, counted, quoted
from learningmachine.layers.specs import Input, Seq, Spec, Vector
from learningmachine.problems.problem import Problem

Kinds = tuple[Any, ...]


@dataclass(frozen=True)
class Sockets:
    """The kinds that each input may have, and the problems that the layer serves, if any."""

    kinds: list[Kinds]
    required: int
    last_repeats: bool
    problems: Kinds

    @property
    def reads_data(self) -> bool:
        """Whether the layer takes the config's inputs, and not other layers."""
        return issubclass(self.kinds[0][0], Input)

    @property
    def needs_positions(self) -> bool:
        """Whether some input must have a vector for each token, or for each pair."""
        return not self.reads_data and not all(issubclass(Vector, kinds) for kinds in self.kinds)

    def takes(self, count: int) -> bool:
        """Whether the layer can have so many inputs."""
        return self.required <= count and (self.last_repeats or count <= len(self.kinds))

    def accepts(self, position: int, spec: Spec | Input) -> bool:
        """Whether something fits an input."""
        return isinstance(spec, self._kinds_at(position))

    def check(self, layer: str, names: Sequence[str], specs: Sequence[Spec | Input]) -> None:
        """Raise an error for the wrong number or kind of inputs."""
        if not self.takes(len(specs)):
            wanted = counted(len(self.kinds), "input")
            if self.last_repeats:
                wanted = f"{self.required} or more inputs"
            elif self.required < len(self.kinds):
                wanted = f"{self.required} to {wanted}"
            raise UserError(
                f"{layer} takes {wanted}, but is given {len(specs)}."
                " List them under `input`; Concat makes one of several."
            )
        for position, (name, spec) in enumerate(zip(names, specs, strict=True)):
            if not self.accepts(position, spec):
                kinds = self._kinds_at(position)
                raise UserError(
                    f"{layer} needs {' or '.join(kind.noun for kind in kinds)}, but {quoted(name)}"
                    f" {'is' if isinstance(spec, Input) else 'gives'} {spec.noun}."
                    f" {self._mend(kinds, spec)}"
                )

    def _kinds_at(self, position: int) -> Kinds:
        return self.kinds[min(position, len(self.kinds) - 1)]

    def _mend(self, kinds: Kinds, spec: Spec | Input) -> str:
        if self.reads_data:
            return "Name one of that kind under `input`."
        if isinstance(spec, Input):
            return f"Put a layer that reads it first, such as {spec.reader}."
        if Vector in kinds:
            return "Put a Pool between them."
        if Seq in kinds and isinstance(spec, Vector):
            return "Connect it to a layer before the pooling."
        return "Connect it to a layer of that kind."


def sockets_of(layer: type) -> Sockets:
    """Read the positional parameters of a layer's constructor."""
    parameters = [
        parameter
        for parameter in inspect.signature(layer, eval_str=True).parameters.values()
        if parameter.kind is not parameter.KEYWORD_ONLY
    ]
    serves_a_target = issubclass(_kinds(parameters[0])[0], Problem)
    problems = _kinds(parameters.pop(0)) if serves_a_target else ()
    return Sockets(
        kinds=list(map(_kinds, parameters)),
        required=sum(p.default is p.empty and p.kind is not p.VAR_POSITIONAL for p in parameters),
        last_repeats=parameters[-1].kind is inspect.Parameter.VAR_POSITIONAL,
        problems=problems,
    )


def _kinds(parameter: inspect.Parameter) -> Kinds:
    members = typing.get_args(parameter.annotation) or (parameter.annotation,)
    return tuple(member for member in members if member is not type(None))
