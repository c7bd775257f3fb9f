"""Everything that is read and checked before the first step."""

import logging
from dataclasses import dataclass

from learningmachine.data.examples import Examples
from learningmachine.errors import UserError, counted
from learningmachine.network.network import check_wiring
from learningmachine.pipeline.codec import Chunk, Codec
from learningmachine.pipeline.corpus import read_labelled, split_off_validation, warn_of_unseen

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Prepared:
    """The encoded data of a run."""

    train: Examples
    valid: list[Chunk]
    test: list[Chunk]


def prepare(codec: Codec) -> Prepared:
    """Check the wiring, fit the codec to the training data, and encode every set."""
    config, data = codec.config, codec.config.data
    check_wiring(codec)
    for target in codec.problems:
        codec.metrics(target)
    if data.train is None:
        raise UserError(f'{config.where("data")}: add the key "train", the file to learn from.')
    for key in ("train", "valid", "test"):
        if (path := getattr(data, key)) and not path.exists():
            raise UserError(
                f"{config.where('data', key)}: there is no file {path}."
                " A path in a config starts from the config's folder."
            )

    train = list(read_labelled(data.train, data, codec))
    train, held = (train, []) if data.valid else split_off_validation(train, codec)
    codec.fit(train)
    check_wiring(codec)  # now with the real vocabularies and labels
    valid = list(read_labelled(data.valid, data, codec)) if data.valid else held
    for problem in codec.problems.values():
        warn_of_unseen("The held-out rows", problem.column, set().union(*map(problem.unseen, held)))
    if not valid:
        log.warning("There are too few rows to hold any out, so validation uses those of train.")
    test = list(read_labelled(data.test, data, codec)) if data.test else []
    log.info(
        "%s to train on, %s to validate%s, %s to test.",
        counted(sum(map(len, train)), "row"),
        f"{sum(map(len, valid)):,}",
        " (held out of train)" if held else "",
        f"{sum(map(len, test)):,}",
    )
    return Prepared(
        train=Examples.join([codec.encode(rows, labels=True).examples for rows in train]),
        valid=[codec.encode(rows, labels=True) for rows in valid or train],
        test=[codec.encode(rows, labels=True) for rows in test],
    )
