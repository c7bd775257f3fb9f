"""The votes of several raters in one cell, as people and annotation tools write them."""

from typing import Any, NamedTuple

from learningmachine.data.tables.cells import as_items, as_name, parse_cell
from learningmachine.errors import UserError, quoted

VOTE_KEYS = ("vote", "value", "label", "answer", "rating", "response")
RATER_KEYS = ("rater", "user_id", "annotator", "annotator_id", "worker", "worker_id", "user")
_WITHDRAWN = ("discarded", "draft")


class Vote(NamedTuple):
    """A label, and the rater who gave it. The rater is "" if the cell does not say."""

    rater: str
    label: Any

    def as_cell(self) -> dict[str, Any]:
        """Return the vote as an item of a cell that `as_votes` reads."""
        return {"rater": self.rater, "vote": self.label}


def as_votes(cell: Any, separator: str | None) -> list[Vote]:
    """Return the votes that a cell lists, or maps raters to. Those that are empty are left out."""
    value = parse_cell(cell)
    if isinstance(value, dict) and not _is_a_record(value):
        if value and all(isinstance(vote, int | float) for vote in value.values()):
            raise UserError(
                f"{quoted(value)} may give each rater's vote, or each label's count. List the"
                ' votes, as in [1, 0, 1] or [{"rater": "ann", "vote": 1}].'
            )
        votes = [Vote(rater, label) for rater, label in value.items()]
    elif isinstance(value, str):
        votes = [Vote("", item.strip()) for item in as_items(value, separator) or []]
    else:
        votes = list(map(_vote_of, value if isinstance(value, list) else [value]))
    return [vote for vote in votes if as_name(vote.label) and vote.label == vote.label]  # not NaN


def _is_a_record(item: dict[str, Any]) -> bool:
    return not item.keys().isdisjoint(VOTE_KEYS)


def _vote_of(item: Any) -> Vote:
    if not isinstance(item, dict):
        return Vote("", item)
    if not _is_a_record(item):
        raise UserError(
            f"{quoted(item)} is no vote. Name the key that holds it in `data.paths`, as in"
            f" {{votes: votes.{next(iter(item), 'KEY')}}}."
        )
    rater, label = (
        next((item[k] for k in keys if k in item), None) for keys in (RATER_KEYS, VOTE_KEYS)
    )
    return Vote(as_name(rater), None if item.get("status") in _WITHDRAWN else label)
