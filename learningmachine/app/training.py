"""The job that trains a model, tells how it goes, and ends early with the best so far."""

import threading
import time
from collections.abc import Callable

from learningmachine.api import training
from learningmachine.app import configs
from learningmachine.app.folder import Folder
from learningmachine.app.jobs import is_asked_to_stop, tell
from learningmachine.config.config import Config
from learningmachine.errors import UserError
from learningmachine.events import (
    Asked,
    BestChanged,
    CandidateEnded,
    CandidateStarted,
    Ended,
    Event,
    SearchStarted,
    Started,
    Stepped,
    Validated,
)

_PAUSE_SECONDS, _STEPS_TO_A_WORD = 0.1, 10


def train(folder: Folder, name: str, *, resume: bool = False) -> str:
    """Train the config in a file, and return the name of its run."""
    with configs.opened(folder, name) as config:
        run = folder.name_of(config.output)
        if config.output.exists() and not resume:
            raise UserError(f"{run}: this run exists. Train from the config again, for a new one.")
        tell(run=run, allowed=config.auto and config.auto.seconds, doing="Reading the rows")
        tell(has_an_llm=bool(config.llm))
        watcher = _Watcher(config)
        threading.Thread(target=watcher.stop_when_asked, daemon=True).start()
        training.train(config, resume=resume, events=watcher.hear)
    return run


class _Watcher:
    """Tells the page of a training's events, and passes the user's Stop on to it."""

    def __init__(self, config: Config) -> None:
        self._is_a_search = bool(config.auto)
        self._holds_rows_out = bool(config.data.valid or config.data.hold_out)
        self._stop: Callable[[], None] | None = None

    def stop_when_asked(self) -> None:
        """Stop each fit, from the time of the Stop on. A blend has several."""
        while True:
            time.sleep(_PAUSE_SECONDS)
            if is_asked_to_stop() and (stop := self._stop):
                self._stop = None
                stop()

    def hear(self, event: Event) -> None:
        """Handle an event. Of a search, only its own count, and not those of its candidates."""
        match event:
            case Asked(replies, total):
                tell(doing=f"The LLM has answered {replies:,} of {total:,} texts")
            case SearchStarted(metric, stop):
                self._stop = stop
                tell(metric=metric)
            case CandidateStarted(name):
                tell(doing=f"Trying {name}")
            case CandidateEnded():
                tell(doing="Getting the next model ready, which may take a download")
            case BestChanged(_, score):
                tell(best=score, can_stop_well=True)
            case _ if self._is_a_search:
                pass
            case Started():
                self._stop = event.stop
                tell(doing="Learning")
            case Stepped() if event.step % _STEPS_TO_A_WORD == 1:
                doing = f"Pass {event.epoch} over the rows: {event.batch / event.batches:.0%}"
                tell(doing=doing, can_stop_well=True)
            case Validated(best=True) if self._holds_rows_out:
                metric = next((name for name in event.valid if not name.endswith("loss")), "loss")
                tell(metric=metric, best=event.valid.get(metric), can_stop_well=True)
            case Ended():
                tell(doing="Scoring the model, and writing its report")
