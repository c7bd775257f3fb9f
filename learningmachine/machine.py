"""The class `LearningMachine`, by which a Python program trains and uses a model."""

import json
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from learningmachine.api import inference
from learningmachine.config.blends import without_template
from learningmachine.config.loader import ConfigSource, load_config
from learningmachine.console import logging_for_a_program
from learningmachine.data.arrays import Array
from learningmachine.data.tables.reader import Source
from learningmachine.data.tables.table import Table
from learningmachine.errors import UserError
from learningmachine.fitters.callbacks import Callback
from learningmachine.given_rows import GivenRows, as_rows
from learningmachine.llm.settings import AskLLM
from learningmachine.problems.problem import PredictOptions
from learningmachine.registry import run_plugins
from learningmachine.storage.model_folder import is_model
from learningmachine.storage.packed_model import PackedModel

if TYPE_CHECKING:
    from pandas import DataFrame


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
        self._trained = inference.TrainedModel.from_config(self._config)

    @classmethod
    def load(
        cls, folder: str | os.PathLike[str], *, plugins: Iterable[str | os.PathLike[str]] = ()
    ) -> Self:
        """Open a trained model. It runs no code but that of the `plugins` named here."""
        run_plugins(paths := [Path(path).absolute() for path in plugins])
        machine = cls.__new__(cls)
        machine._trained = inference.TrainedModel.from_folder(
            Path(folder).absolute(), plugins=paths
        )
        machine._config = machine._trained.model.config
        return machine

    def __getstate__(self) -> dict[str, Any]:
        """Pickle a trained model as its files and its plain config, which later releases open."""
        trained = self._trained
        if not (trained.loaded or is_model(trained.folder / "model")):
            return vars(self)
        keys = trained.config and without_template(trained.config) | {"output": trained.folder}
        if trained.config and keys and trained.config.auto:
            keys["auto"] = vars(trained.config.auto)
        return {"packed": vars(trained.pack()), "config": json.dumps(keys, default=str)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "packed" not in state:
            vars(self).update(state)
            return
        self._trained = inference.TrainedModel.from_packed(PackedModel(**state["packed"]))
        self._config = self._trained.model.config
        if keys := json.loads(state["config"]):
            # Its plugins have run already. On another machine, its earlier model may be missing.
            with suppress(UserError):
                self._config = config = load_config(keys | {"plugins": None})
                self._trained = replace(
                    self._trained, folder=config.output, settings=config.data, config=config
                )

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

        if not self._trained.config:
            raise UserError("A loaded model has no data to train on. Train from a config.")
        with logging_for_a_program():
            self._trained.use(None)
            resume = resume if isinstance(resume, bool) else os.fspath(resume)
            metrics, fit = train(
                self._config, force=force, resume=resume, devices=devices, callbacks=callbacks
            )
        self._trained.use(fit.model if fit else None)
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
        config = self._config
        return inference.test(
            self._trained,
            _optional_rows(data, [*config.input_columns, *config.target_columns]),
            metrics=[metrics] if isinstance(metrics, str) else metrics,
            keep_seen=keep_seen,
            candidates=_optional_rows(candidates, config.target_columns),
        )

    def embed(
        self, data: Source | Iterable[str] | None = None, *, as_candidates: bool = False
    ) -> Array:
        """Return a row of float32 for each row. By default, for those of `data.predict`.

        With `as_candidates`, a retrieval model reads the target's column, as texts to be found.
        """
        columns = self._config.target_columns if as_candidates else self._config.input_columns
        rows = _optional_rows(data, columns)
        chunks = inference.embed(self._trained, rows, as_candidates=as_candidates)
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
        ask_llm: str | None = None,
        llm_model: str | None = None,
        ask_below: float | None = None,
        max_calls: int | None = None,
    ) -> "DataFrame":
        """Return the rows with their predictions. By default, those of `data.predict`.

        Args:
            data: A file, a DataFrame, a list of dicts, or for a model of one input a list of texts.
                It may also be a batch of Ray Data: a dict of NumPy arrays, or an Arrow table.
            probabilities: Add the probability of every class, or the confidence of every token.
            top_k: Add the runners-up, to make so many classes in all.
            entities: For tagging, add each span's text, type, offsets and confidence.
            tokenize: For tagging, cut every text as raw text. By default each row is judged.
            pretokenized: For tagging, cut every text only at its spaces.
            beam_size: For seq2seq, search with so many beams.
            explain: For classes and numbers, add the words that drove the prediction.
            novelty: Add how unlike the training data each row is, from 0 to 1.
            candidates: For retrieval, a table to search in place of the model's own.
            ask_llm: The address of a chat API, which gets the rows that the model does not accept.
            llm_model: The LLM's name there. By default, that of the LLM which taught the model.
            ask_below: Send the rows with a lower confidence instead.
            max_calls: Make no more calls to the LLM.
        """
        import pandas as pd

        source = _optional_rows(data, self._config.input_columns)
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
        candidates = _optional_rows(candidates, self._config.target_columns)
        llm = AskLLM.of(ask_llm, llm_model, ask_below, max_calls)
        tables = inference.predict(
            self._trained, source, options, candidates=candidates, ask_llm=llm
        )
        with pd.option_context("mode.string_storage", "python"):  # Arrow refuses half an emoji
            frame = pd.concat(map(_as_frame, tables))
        if not isinstance(source, pd.DataFrame):
            return frame.reset_index(drop=True)
        original = source.set_axis(frame.columns[: source.shape[1]], axis=1)  # its index and types
        added = frame.iloc[:, source.shape[1] :]
        return pd.concat(
            [original.reset_index(drop=True), added.reset_index(drop=True)], axis=1
        ).set_axis(source.index)


def _as_frame(table: Table) -> "DataFrame":
    """Return a table as a DataFrame. Integers with gaps stay such, since a float drops digits."""
    import pandas as pd

    columns = (
        pd.Series(cells, dtype=object) if set(map(type, cells)) == {int, type(None)} else cells
        for cells in table.columns
    )
    return pd.DataFrame(dict(enumerate(columns))).set_axis(table.header, axis=1)


def _optional_rows(data: Any, columns: Sequence[str]) -> Source | None:
    return None if data is None else as_rows(data, columns)
