"""The Python API."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from learningmachine.config.config import Config
from learningmachine.config.loader import ConfigSource
from learningmachine.config.sections import Files
from learningmachine.console import logging_for_a_program
from learningmachine.data.arrays import Array
from learningmachine.data.tables.reader import Source
from learningmachine.errors import UserError, quoted
from learningmachine.fitters.callbacks import Callback
from learningmachine.given_rows import GivenRows, as_rows
from learningmachine.model.embedding import embed
from learningmachine.model.model import Model
from learningmachine.model.retrieval_index import searching
from learningmachine.problems.problem import PredictOptions
from learningmachine.registry import run_plugins
from learningmachine.storage.model_folder import load_model

if TYPE_CHECKING:
    from pandas import DataFrame

_ARGUMENTS = {
    "--force": "force=True",
    "--resume": "resume=True",
    "--devices": "`devices`",
    "--output": "the key `output`",
    "--out": "`folder`",
}


class LearningMachine:
    """Trains the model that a config describes, scores it, and predicts with it.

    Args:
        config: The path of a JSON or YAML file, or the same as a dict. A dict's paths start from
            the working directory, and under `data` it may have a DataFrame or a list of dicts in
            place of any file.
    """

    def __init__(self, config: ConfigSource) -> None:
        from learningmachine.fitters.pipeline import check_optimizers

        self._given = GivenRows(config)
        self._config = self._given.config
        check_optimizers(self._config)
        self._model: Model | None = None
        self._has_data = True

    @classmethod
    def load(
        cls, folder: str | os.PathLike[str], *, plugins: Iterable[str | os.PathLike[str]] = ()
    ) -> Self:
        """Open a trained model. It runs no code but that of the `plugins` named here."""
        run_plugins(plugins)
        machine = cls.__new__(cls)
        machine._model = load_model(Path(folder))
        machine._config, machine._has_data = machine._model.config, False
        return machine

    def train(
        self,
        *,
        force: bool = False,
        resume: bool | str | os.PathLike[str] = False,
        devices: int = 1,
        callbacks: Sequence[Callback] = (),
    ) -> dict[str, Any]:
        """Train, and return what `metrics.json` holds.

        Args:
            force: Replace an earlier run.
            resume: Go on from the latest checkpoint, or from the one with this name or path.
            devices: Train on so many GPUs, or processes on a CPU.
            callbacks: Objects to call as training goes, after those of the config.
        """
        from learningmachine.api.training import train

        if not self._has_data:
            raise UserError("A loaded model has no data to train on. Train from a config.")
        with logging_for_a_program(), arguments_for_flags():
            self._model = None
            resume = resume if isinstance(resume, bool) else os.fspath(resume)
            metrics, fit = train(
                self._config, force=force, resume=resume, devices=devices, callbacks=callbacks
            )
        self._model = fit.model if fit else None
        return metrics

    def evaluate(
        self,
        data: Source | None = None,
        *,
        metrics: Sequence[str] = (),
        keep_seen: bool = False,
        candidates: Source | None = None,
    ) -> dict[str, float]:
        """Score labelled rows. By default, those of the config's `data.test`.

        Args:
            data: A file, a DataFrame or a list of dicts.
            metrics: What to report, in place of the metrics that the model was trained with.
            keep_seen: Also score the rows that are copies of training rows.
            candidates: For retrieval, a table to search in place of the model's own.
        """
        source = self._source(
            data, "test", [*self._config.input_columns, *self._config.target_columns]
        )
        settings = replace(self._config.data, keep_seen=keep_seen or self._config.data.keep_seen)
        model = self._searching(candidates).with_metrics(
            [metrics] if isinstance(metrics, str) else metrics, "metrics"
        )
        return model.evaluate(source, settings)

    def embed(
        self, data: Source | Iterable[str] | None = None, *, as_candidates: bool = False
    ) -> Array:
        """Return a row of float32 for each row. By default, for those of `data.predict`.

        With `as_candidates`, a retrieval model reads the target's column, as texts to be found.
        """
        columns = self._config.target_columns if as_candidates else self._config.input_columns
        source, cfg = self._source(data, "predict", columns), self._config.data
        chunks = embed(self._trained(), source, cfg, as_candidates=as_candidates)
        return np.concatenate([vectors for _, vectors in chunks])

    def predict(
        self,
        data: Source | Iterable[str] | None = None,
        *,
        probabilities: bool = False,
        top_k: int | None = None,
        entities: bool = False,
        tokenize: bool = False,
        pretokenized: bool = False,
        beam_size: int | None = None,
        explain: bool = False,
        novelty: bool = False,
        candidates: Source | None = None,
    ) -> "DataFrame":
        """Return the rows with their predictions. By default, those of `data.predict`.

        Args:
            data: A file, a DataFrame, a list of dicts, or for a model of one input a list of texts.
            probabilities: Add the probability of every class, or the confidence of every token.
            top_k: Add the runners-up, to make so many classes in all.
            entities: For tagging, add each span's text, type, offsets and confidence.
            tokenize: For tagging, cut every text as raw text. By default each row is judged.
            pretokenized: For tagging, cut every text only at its spaces.
            beam_size: For seq2seq, search with so many beams.
            explain: For classes and numbers, add the words that drove the prediction.
            novelty: Add how unlike the training data each row is, from 0 to 1.
            candidates: For retrieval, a table to search in place of the model's own.
        """
        import pandas as pd

        source = self._source(data, "predict", self._config.input_columns)
        options = PredictOptions(
            probabilities=probabilities,
            top_k=top_k,
            entities=entities,
            tokenize=tokenize,
            pretokenized=pretokenized,
            beam_size=beam_size,
            explain=explain,
            novelty=novelty,
        )
        model = self._searching(candidates)
        with pd.option_context("mode.string_storage", "python"):  # Arrow refuses half an emoji
            frame = pd.concat(
                pd.DataFrame(dict(enumerate(table.columns))).set_axis(table.header, axis=1)
                for table in model.predict(source, self._config.data, options)
            )
        if not isinstance(source, pd.DataFrame):
            return frame.reset_index(drop=True)
        given = source.set_axis(frame.columns[: source.shape[1]], axis=1)  # its index and types
        added = frame.iloc[:, source.shape[1] :]
        return pd.concat(
            [given.reset_index(drop=True), added.reset_index(drop=True)], axis=1
        ).set_axis(source.index)

    def _trained(self) -> Model:
        if self._model is None:
            self._model = load_model(self._config.output, self._config)
        return self._model

    def _searching(self, candidates: Source | None) -> Model:
        rows = None if candidates is None else as_rows(candidates, self._config.target_columns)
        return searching(self._trained(), rows, self._config.data)

    def _source(self, data: Any, key: str, columns: list[str]) -> Source:
        if data is None:
            return default_source(self._config if self._has_data else None, key)
        return as_rows(data, columns)


@contextmanager
def arguments_for_flags() -> Iterator[None]:
    """Let messages name what a program passes, and not the command's flags."""
    try:
        yield
    except UserError as error:
        flags = rf"(?<!\S)({'|'.join(_ARGUMENTS)})(?![\w-])"
        error.args = (re.sub(flags, lambda flag: _ARGUMENTS[flag[1]], str(error)),)
        raise


def default_source(config: Config | None, key: str) -> Files:
    """The file that a config names under `data`, for a call that names none."""
    if config is None:
        raise UserError("Say which data to use: a saved model does not know where any is.")
    path: Files | None = getattr(config.data, key)
    if path is None:
        raise UserError(
            f"{config.where('data')}: add the key {quoted(key)}, or pass the data to use."
        )
    return path
