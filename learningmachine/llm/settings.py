"""The settings of `--ask-llm`."""

from dataclasses import dataclass
from typing import Self

from learningmachine.errors import UserError, argument


@dataclass(frozen=True)
class AskLLM:
    """Where to send the rows that a model is unsure of.

    Args:
        url: The address of the chat API.
        model: The LLM's name. By default, that of the LLM which taught the model.
        below: Send the rows with a lower confidence, and not those that are not `accepted`.
        max_calls: Make no more calls than this.
    """

    url: str
    model: str | None = None
    below: float | None = None
    max_calls: int | None = None

    @classmethod
    def of(
        cls,
        ask_llm: str | None,
        llm_model: str | None = None,
        ask_below: float | None = None,
        max_calls: int | None = None,
    ) -> Self | None:
        """Return the settings for these arguments, or None if they name no address."""
        others = {"llm_model": llm_model, "ask_below": ask_below, "max_calls": max_calls}
        given = [name for name, value in others.items() if value is not None]
        if ask_llm is None and given:
            raise UserError(f"{argument(given[0])} goes with {argument('ask_llm')}. Add that.")
        if not 0 <= (ask_below or 0) <= 1:
            raise UserError(f"{argument('ask_below')} is a confidence. Give one from 0 to 1.")
        if (max_calls or 0) < 0:
            raise UserError(f"{argument('max_calls')} must be 0 or more, but is {max_calls}.")
        return None if ask_llm is None else cls(ask_llm, llm_model, ask_below, max_calls)
