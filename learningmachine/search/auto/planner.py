"""Decide which candidate gets the time that is left."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from learningmachine.config.config import Config
from learningmachine.search.auto.costs import Costs, Pace
from learningmachine.search.auto.leaderboard import Entry
from learningmachine.search.auto.portfolio import Candidate, Skipped, config_of, has_transformers
from learningmachine.search.auto.standings import Standings
from learningmachine.search.auto.survey import Survey

NO_TIME = "the time that is left is too short for it"

_FEWEST_SECONDS, _WORTH_A_REPEAT = 1.0, 1.5
_SECONDS_FOR_AN_ENCODER = 5.0  # with fewer, it is not worth timing one
_SMALL_ENCODER = 50  # megaflops a piece


class Turn(NamedTuple):
    """A candidate to train now: its costs, its seconds, and any candidate that it prepares for."""

    costs: Costs
    seconds: float
    leads_to: Candidate | None = None


class Planner:
    """Gives each turn to the first candidate of the portfolio that can still be trained in time.

    The portfolio lists them by what they are likely to gain. A candidate that builds on another
    lets that one go first, so there is a usable model wherever the time ends.

    Args:
        task: The config of the search.
        candidates: Those that apply, in the portfolio's order.
        survey: What is known of the data.
        standings: The models so far, and the time that is left.
        entries: The leaderboard, which has each candidate that had its turn.
        measure: Times a candidate's encoder, or raises `Skipped`.
    """

    def __init__(
        self,
        task: Config,
        candidates: Iterator[Candidate],
        survey: Survey,
        standings: Standings,
        entries: Mapping[str, Entry],
        measure: Callable[[Costs], Pace],
    ) -> None:
        self._task, self._survey, self._standings = task, survey, standings
        self._entries, self._measure = entries, measure
        self._unread, self._read = candidates, list[Candidate]()
        self._configs: dict[str, Config] = {}
        self._allotted: dict[str, float] = {}
        self._unmeasured: dict[str, str] = {}
        self.pace: Pace | None = None
        self.encoded: set[str] = set()
        """The candidates whose frozen blocks have read all of train, into the cache."""
        self.passed_over: dict[str, str] = {}
        """Why each candidate that has had no turn could not get one."""

    def next_turn(self) -> Turn | None:
        """Return the next candidate's turn, or None if the time suits none."""
        for candidate in self._by_likely_gain():
            if named := self._under_a_free_name(candidate):
                try:
                    turn = self._turn_of(named)
                except Skipped as reason:
                    if named.name == candidate.name:
                        self.passed_over[named.name] = str(reason)
                else:
                    self._allotted[turn.costs.candidate.name] = turn.seconds
                    return turn
        return None

    def _by_likely_gain(self) -> Iterator[Candidate]:
        """Yield the candidates in the portfolio's order, but for what the results so far say."""
        yield from filter(self._is_hopeful, self._candidates())
        yield from itertools.filterfalse(self._is_hopeful, self._candidates())
        # With time to spare, one that its share has cut short gets all that is left.
        yield from (replace(c, share=1) for c in self._candidates() if c.share < 1)

    def _candidates(self) -> Iterator[Candidate]:
        """Yield the candidates that are wanted. The first need not wait for the others' configs."""
        assert self._task.auto
        for number in itertools.count():
            if number == len(self._read):
                if not (further := next(self._unread, None)):
                    return
                self._read.append(further)
            candidate = self._read[number]
            is_unwanted = candidate.has_costs and not self._task.auto.pretrained
            if not is_unwanted and (self._standings.teacher or not candidate.taught):
                yield candidate

    def _is_hopeful(self, candidate: Candidate) -> bool:
        """Return False if the candidate builds on one that lost to a model with no encoder."""
        if not (candidate.after and candidate.after in self._standings.trained):
            return True
        plain = [c.name for c in self._read if not c.encoders and c.name in self._standings.trained]
        return not any(self._standings.beats(name, candidate.after) for name in plain)

    def _under_a_free_name(self, candidate: Candidate) -> Candidate | None:
        """Return a candidate that has had no turn, or that was cut short and can have far more."""
        seconds = candidate.seconds_of(self._standings.time_left)
        if candidate.seconds == seconds and candidate.name in self._entries:  # it is to be quick
            return None
        while earlier := self._entries.get(candidate.name):
            had = self._allotted.get(candidate.name, earlier.seconds or 0)
            trained = self._standings.trained.get(candidate.name)
            if not (trained and trained.is_cut_short and seconds > _WORTH_A_REPEAT * had):
                return None
            candidate = replace(candidate, name=f"{candidate.name}_again")
        return candidate

    def _turn_of(self, candidate: Candidate) -> Turn:
        """Return the turn that leads to a candidate, or raise `Skipped`."""
        is_first, left = not self._standings.trained, self._standings.time_left
        if left < _FEWEST_SECONDS and not is_first:
            raise Skipped(NO_TIME)
        if candidate.has_costs:
            self._require_pace()
            assert self._task.auto
            if self._task.auto.is_limited:
                left /= 2  # the rest is for its student
        costs, seconds = self._costs_of(candidate), candidate.seconds_of(left)
        needed, turn = costs.needed(costs.least_share), Turn(costs, seconds)
        base = next((c for c in self._candidates() if c.name == candidate.after), None)
        if base and base.name not in self._entries:
            base_costs = self._costs_of(base)
            # The base's test is not run, unless it joins the winner.
            first = base_costs.needed(1) - base_costs.scoring.later_seconds / 2
            needed = first + replace(costs, is_encoded=True).needed(costs.least_share)
            turn = Turn(base_costs, seconds - needed + base_costs.needed(1), candidate)
        elif base and self._survey.candidates and base.name not in self._standings.trained:
            raise Skipped(f"it is compared by way of {base.name}, which has no score")
        if needed > seconds and (candidate.has_costs or not is_first):  # a late model beats none
            raise Skipped(f"it needs about {needed:,.0f} s, but can have only {seconds:,.0f} s")
        return turn

    def _costs_of(self, candidate: Candidate) -> Costs:
        if candidate.name not in self._configs:
            self._configs[candidate.name] = config_of(self._task, candidate.member)
        pace = self.pace if candidate.has_costs else None
        return Costs(
            candidate,
            self._configs[candidate.name],
            self._survey,
            pace,
            candidate.name in self.encoded,
        )

    def _require_pace(self) -> None:
        """Time the first small encoder that can be had, unless one has been timed."""
        if not has_transformers():
            raise Skipped("it needs `pip install 'learningmachine[transformers]'`")
        if self.pace:
            return
        encoders = [candidate for candidate in self._candidates() if candidate.has_costs]
        encoders.sort(
            key=lambda c: max(c.frozen_megaflops + c.trained_megaflops * c.is_tuned, _SMALL_ENCODER)
        )
        for costs in map(self._costs_of, encoders):
            if (model := str(costs.model)) not in self._unmeasured:
                if self._standings.time_left < _SECONDS_FOR_AN_ENCODER:
                    raise Skipped(NO_TIME)
                try:
                    self.pace = self._measure(costs)
                except Skipped as reason:
                    self._unmeasured[model] = str(reason)
                else:
                    return
        raise Skipped(next(iter(self._unmeasured.values())))
