"""The log of an LLM's answers. docs/reference/llm.md describes its lines."""

import threading
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, get_args

from learningmachine.config.config import Config
from learningmachine.data.task import Answer, Kind
from learningmachine.errors import UserError
from learningmachine.llm.client import CUT_OFF
from learningmachine.llm.question import Question
from learningmachine.storage.append_log import AppendLog

ANSWERS = "llm_answers.jsonl"
_HEADER = {"answers_of": "llm"}


class LLMReply(NamedTuple):
    """An LLM's answer for a text, or else the kind of fault that its reply had."""

    text: str
    answer: Answer | None
    fault: str | None = None
    tokens: int = 0
    is_random: bool = False
    """Whether the text was drawn at random, and not chosen for what it would teach."""


@dataclass
class Record:
    """All that a log has for one question: the replies by their texts' keys, and the calls."""

    replies: dict[str, LLMReply] = field(default_factory=dict)
    calls: int = 0

    @property
    def answers(self) -> dict[str, Answer]:
        """The good answers, by their texts' keys."""
        return {key: r.answer for key, r in self.replies.items() if r.answer is not None}

    @property
    def faults(self) -> Counter[str]:
        """How many replies had each kind of fault."""
        return Counter(reply.fault for reply in self.replies.values() if reply.fault)


class AnswerLog:
    """A log on disk. Each call and each reply belongs to the last question above it."""

    def __init__(self, path: Path) -> None:
        self.path, self._file, self._lock = path, AppendLog(path), threading.Lock()
        self.records: dict[str, Record] = defaultdict(Record)
        """By the fingerprint of the question."""
        self.last: dict[str, Any] = {}
        """The last question's line."""
        self._has_header = False
        self._cut_off_at: dict[tuple[str, str], int] = {}
        for number, line in self._file.read():
            if not self._take(line):
                raise UserError(
                    f"{path}:{number}: this is no line of a log of an LLM's answers. Repair or"
                    " remove the line, or name another file."
                )

    @property
    def question(self) -> Question:
        """The question that was asked last."""
        return Question(*map(self.last.__getitem__, ("kind", "target", "inputs", "labels")))

    def record_of(self, config: Config, question: Question) -> Record:
        """Return a question's record, without the replies that a lower `max_tokens` has cut off."""
        assert config.llm
        fingerprint = question.fingerprint(config.llm.model)
        record = self.records[fingerprint]
        for key, reply in list(record.replies.items()):
            if (
                reply.fault == CUT_OFF
                and self._cut_off_at[fingerprint, key] < config.llm.max_tokens
            ):
                del record.replies[key]
        return record

    def begin(self, config: Config, question: Question) -> None:
        """Log the question that the next calls are about, unless it is the last one already."""
        llm = config.llm
        assert llm
        if not self._has_header:
            self._file.begin(_HEADER)
            self._has_header = True
        line = {"do": "ask", "id": question.fingerprint(llm.model), "model": llm.model}
        of_run = {
            "url": llm.url,
            "max_tokens": llm.max_tokens,
            "conf": config.path and str(config.path.absolute()),
            "overrides": list(config.overrides),
            "output": str(config.output.absolute()),
        }
        keys = {key: value for key, value in vars(question).items() if key != "examples"}
        if (whole := line | of_run | keys) != self.last:
            self._append(whole)

    def count_call(self, change: int) -> None:
        """Log a call that is about to be made, or with -1 one that could not be sent."""
        self._append({"do": "call" if change > 0 else "unsent"})

    def add(self, key: str, reply: LLMReply) -> None:
        """Log a reply, and wait until it is on the disk."""
        self._append({"do": "reply", "key": key} | reply._asdict())

    def _append(self, line: dict[str, Any]) -> None:
        with self._lock:
            self._file.append(line)
            self._take(line)

    def _take(self, line: Any) -> bool:
        """Update the records by a line, and return whether it is one of a log."""
        match line:
            case {"answers_of": "llm"}:
                self._has_header = True
            case {
                "do": "ask",
                "id": str(),
                "max_tokens": int(),
                "target": str(),
                "inputs": [str(), *_],
                "labels": dict(),
                "kind": kind,
            } if self._has_header and kind in get_args(Kind):
                self.last = line
            case {"do": "call" | "unsent" as action} if self.last:
                self.records[self.last["id"]].calls += 1 if action == "call" else -1
            case {"do": "reply", "key": str(key), "text": str(), "tokens": int()} if self.last:
                reply = LLMReply(*map(line.get, LLMReply._fields))
                if not self._is_valid(reply):
                    return False
                self.records[self.last["id"]].replies[key] = reply
                if reply.fault == CUT_OFF:
                    self._cut_off_at[self.last["id"], key] = self.last["max_tokens"]
            case _:
                return False
        return True

    def _is_valid(self, reply: LLMReply) -> bool:
        if not isinstance(reply.answer, list):
            return reply.answer is None and isinstance(reply.fault, str)
        task, labels = self.question.task, self.last["labels"]
        fits = task.fits(reply.answer, reply.text)
        return fits and all(name in labels for name in task.labels_in(reply.answer))


def log_path(config: Config) -> Path:
    """Return where a config's LLM has its log."""
    assert config.llm
    return config.llm.log or config.output / ANSWERS
