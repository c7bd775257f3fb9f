"""What `init` makes of a target."""

from dataclasses import dataclass, field
from typing import Any

from learningmachine.inspection.columns import Column
from learningmachine.inspection.leaks import Answers


@dataclass
class Guess:
    """A target's problem, the reason for it, its options, and the inputs that it must read.

    `answers` holds the target's values, for the test of whether other columns give them away.
    The columns that it `uses` are a part of the target, and no inputs.
    """

    problem: str
    reason: str
    options: dict[str, Any] = field(default_factory=dict)
    reads: dict[Column, dict[str, Any]] = field(default_factory=dict)
    answers: Answers | None = None
    uses: list[Column] = field(default_factory=list)
