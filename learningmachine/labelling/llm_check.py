"""`label --check-llm`: a person checks random answers of an LLM, to test its student on them."""

import json
import shlex
from pathlib import Path
from typing import Any

from learningmachine.data.task import Answer, f1_counts
from learningmachine.errors import RefusedError, UserError, counted
from learningmachine.labelling.journal import Journal
from learningmachine.labelling.pool import Pool
from learningmachine.labelling.session import Session
from learningmachine.llm.answer_log import ANSWERS, AnswerLog
from learningmachine.reports.number_format import percent
from learningmachine.reports.significance import share_interval


class LLMAnswers:
    """The question that a run's log has last, and the answers to it."""

    def __init__(self, path: Path) -> None:
        self.path = path / ANSWERS if path.is_dir() else path
        log = AnswerLog(self.path)
        if not log.last:
            raise UserError(
                f"{self.path}: there are no answers of an LLM here. Train a config with `llm`, and"
                " name its run's folder, or its `llm.log`."
            )
        self._asked, self.question = log.last, log.question
        self.record = log.records[log.last["id"]]
        if len(self.question.inputs) > 1:
            raise UserError(f"{self.path}: the LLM read several columns, and `label` shows one.")

    def train_command(self, checked: Path) -> str:
        """Return the command that trains the student again, with these rows to score it."""
        changes = [
            *self._asked.get("overrides", []),
            f"data.valid={json.dumps(str(checked), ensure_ascii=False)}",
        ]
        words = ["--conf", self._asked.get("conf") or "CONFIG", "--output", self._asked["output"]]
        return shlex.join(["learningmachine", "train", *words, "--force", "--set", *changes])


class CheckSession(Session):
    """A session in which every text is drawn at random, in the order of the LLM's own sample."""

    def __init__(self, pool: Pool, journal: Journal, llm: LLMAnswers) -> None:
        super().__init__(pool, journal, {})
        self._replies, self._of_llm = llm.record.replies, llm.record.answers
        if pool.texts.keys().isdisjoint(self._replies):
            raise UserError(f"{llm.path}: the LLM was asked none of these texts. Name its file.")
        self.sample.hold_out_all()
        self._searchable = []  # a text that was searched for is no random one

    @property
    def needs_fit(self) -> bool:
        return False

    def act(self, action: dict[str, Any]) -> dict[str, Any]:
        if action["do"] in ("add", "rename"):
            raise RefusedError(422, "The labels are those of the run. Skip a text that has none.")
        return super().act(action)

    def guess_for(self, key: str) -> tuple[Answer | None, list[str]]:
        answer = self._of_llm.get(key)
        labels = self.answers.labels_in(answer or [])
        return answer, list(dict.fromkeys(labels))

    def progress(self) -> dict[str, Any]:
        """Return how many texts are checked, and how often the LLM was right on its sample."""
        checked, replies = self.answers.by_key, self._replies
        sample = [
            key for key, reply in replies.items() if reply.is_random and key in self.pool.texts
        ]
        left = sum(map(self._is_open, sample))
        count = f"{counted(len(checked), 'text')} checked. {left:,} of the LLM's sample are left."
        counts = [
            f1_counts(checked[k].answer, replies[k].answer or []) for k in sample if k in checked
        ]
        score = "Confirm or correct the LLM's answer. Read the text first, or you will lean to it."
        if counts and self.pool.task.kind == "classes":
            share = sum(hits > 0 for hits, _ in counts) / len(counts)
            low, high = share_interval(share, share * (1 - share), len(counts))
            score = f"The LLM is right on {percent(share)} ({low:.0%} to {high:.0%}) of them."
        elif total := sum(total for _, total in counts):
            score = f"The LLM's F1 is {percent(sum(hits for hits, _ in counts) / total)} on them."
        return {"count": count, "note": "", "score": score, "has_no_model": True}
