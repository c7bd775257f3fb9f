"""Get a candidate's encoders from the hub, outside the time of the search."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from learningmachine.data.text.sentence_settings import MODULES, sentence_settings
from learningmachine.data.text.subword_tokenizer import describe
from learningmachine.encoders.published import WEIGHTS_FILE
from learningmachine.errors import first_line, import_extra
from learningmachine.search.auto.clock import Clock
from learningmachine.search.auto.portfolio import Candidate, Skipped

log = logging.getLogger(__name__)

_SECONDS_TO_ANSWER, _FEWEST_SECONDS, _SHARE_TO_ANSWER = 3, 1, 0.05  # of the time that is left


def download(candidate: Candidate, clock: Clock) -> bool:
    """Download what is missing, off the clock. Return whether it has encoders, all in the cache."""
    if not candidate.encoders:
        return False
    hub = import_extra("huggingface_hub", "transformers", "A pretrained model")
    try:
        for name in candidate.encoders:
            _download(hub, name, clock, has_sentence=name in candidate.sentence_encoders)
    except Skipped:
        if not candidate.own:
            raise
        return False  # a user's own model may have other files, which training then looks for
    return True


@contextmanager
def without_the_hub(is_downloaded: bool) -> Iterator[None]:
    """Keep the block from asking the hub about files that are downloaded already."""
    if not is_downloaded:
        yield
        return
    settings = import_extra("huggingface_hub.constants", "transformers", "A pretrained model")
    was_offline = settings.HF_HUB_OFFLINE
    vars(settings)["HF_HUB_OFFLINE"] = True
    try:
        yield
    finally:
        vars(settings)["HF_HUB_OFFLINE"] = was_offline


def _download(hub: Any, name: str, clock: Clock, *, has_sentence: bool) -> None:
    """Download an encoder that the cache lacks, with the clock paused."""
    needed = [WEIGHTS_FILE, "config.json", *([MODULES] if has_sentence else [])]
    files = (hub.try_to_load_from_cache(name, file) for file in needed)
    if all(isinstance(path, str) for path in files):
        return
    try:
        seconds = min(_SECONDS_TO_ANSWER, max(_FEWEST_SECONDS, _SHARE_TO_ANSWER * clock.left))
        file = hub.get_hf_file_metadata(hub.hf_hub_url(name, WEIGHTS_FILE), timeout=seconds)
        log.info("Downloading %s (%.0f MB), outside the time.", name, (file.size or 0) / 1e6)
        with clock.paused():
            describe(name)
            if has_sentence:
                sentence_settings(name)
            hub.hf_hub_download(name, WEIGHTS_FILE)
    except Exception as error:  # those of the hub and of its HTTP client have no common base
        raise Skipped(f"{name} cannot be downloaded ({first_line(error)[:80]})") from None
