"""Classification and regression as scikit-learn estimators."""

import copy
import json
import logging
import os
import threading
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d

from learningmachine.config.sections import DataSection
from learningmachine.console import logging_for_a_program
from learningmachine.data.arrays import Array
from learningmachine.data.tables.cells import as_name, to_builtin
from learningmachine.errors import UserError, counted, listed, quoted
from learningmachine.files import atomic_folder, scratch_folder
from learningmachine.given_rows import wrap_single_row
from learningmachine.machine import LearningMachine
from learningmachine.model.corpus import read_inputs
from learningmachine.problems.capabilities import classes_of
from learningmachine.problems.classification import Classification
from learningmachine.problems.problem import PredictOptions
from learningmachine.registry import run_plugins
from learningmachine.storage import model_folder
from learningmachine.storage.outputs import check_model_folder
from learningmachine.storage.packed_model import PackedModel

_SET_BY_THE_ESTIMATOR = {"problem", "column", "multi_label", "names", "raters", "from_columns"}
_TRAINING_LOCK = threading.Lock()  # a training seeds torch and takes over our logger


class EstimatorError(UserError, ValueError):
    """A `UserError` that is also the `ValueError` that scikit-learn expects."""


class _TextEstimator(BaseEstimator):  # type: ignore[misc]
    _problem: str

    def __init__(
        self,
        template: str | None = None,
        *,
        inputs: Any = None,
        target: dict[str, Any] | None = None,
        architecture: list[Any] | None = None,
        training: dict[str, Any] | None = None,
        data: dict[str, Any] | None = None,
        blend: list[Any] | None = None,
        auto: Any = None,
        plugins: list[Any] | None = None,
        verbose: bool = False,
    ) -> None:
        self.template, self.inputs, self.target = template, inputs, target
        self.architecture, self.training, self.data = architecture, training, data
        self.blend, self.auto, self.plugins, self.verbose = blend, auto, plugins, verbose

    def set_params(self, **params: Any) -> Self:
        """Set parameters. A name such as `training__optimizer__lr` sets a key within a section."""
        super().set_params(**{name: value for name, value in params.items() if "__" not in name})
        for name in (name for name in params if "__" in name):
            first, *inner, last = name.split("__")
            section = whole = copy.deepcopy(self.get_params().get(first)) or {}
            for key in inner:
                section = section.setdefault(key, {}) if isinstance(section, dict) else None
            if not isinstance(section, dict):
                raise EstimatorError(f"{quoted(name)} is no key of a mapping. Set all of {first}.")
            section[last] = params[name]
            super().set_params(**{first: whole})
        return self

    def save(self, folder: str | os.PathLike[str], *, force: bool = False) -> None:
        """Write an ordinary model folder. `force` replaces a model that is there."""
        check_is_fitted(self)
        with _as_value_errors():
            check_model_folder(Path(folder), None, replace=force, flag="`folder`")
            with atomic_folder(Path(folder), replacing=model_folder.CONTENTS) as draft:
                PackedModel(self._files).write(draft)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.one_d_array = True, True
        tags.input_tags.two_d_array = False
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the model's files in place of the model, since later releases can open them."""
        return {name: value for name, value in super().__getstate__().items() if name != "_model"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_files" in state:
            run_plugins(self.plugins or [])
            self._model = PackedModel(self._files).load()

    def _train(self, data: Any, y: Any, labels: list[Any], options: dict[str, Any]) -> None:
        """Check scikit-learn's arguments, write them as a config, and train it."""
        with _as_value_errors(ValueError):
            rows = _as_frame(data)
            check_consistent_length(rows, labels)
        if twice := set(rows.columns[rows.columns.duplicated()]):
            raise EstimatorError(f"X has several columns named {listed(sorted(twice))}. Keep one.")
        for key in ("target", "data", "training"):
            arg = getattr(self, key)
            if not isinstance(arg, dict | None):
                raise EstimatorError(f"{key} must be a dict of its options, but is {quoted(arg)}.")
        if reserved := sorted(_SET_BY_THE_ESTIMATOR.intersection(self.target or {})):
            raise EstimatorError(f"target.{reserved[0]} is for `LearningMachine`. Remove it.")
        column = y.name if isinstance(getattr(y, "name", None), str) else "target"
        while column.casefold() in map(str.casefold, rows.columns):
            column += "_to_predict"
        keys = self.get_params(deep=False) | {
            "problem": self._problem,
            "inputs": self.inputs or {name: {"type": _input_type(rows[name])} for name in rows},
            "target": options | (self.target or {}) | {"column": column},
            "data": (self.data or {}) | {"train": rows.assign(**{column: labels})},
            "training": (self.training or {}) | {"report": False},
            "verbose": None,
        }
        log_level = logging.INFO if self.verbose else logging.WARNING
        with scratch_folder() as run, _as_value_errors():
            config = {key: value for key, value in keys.items() if value is not None}
            with _TRAINING_LOCK, logging_for_a_program(log_level):
                machine = LearningMachine(config | {"output": run})
                self.metrics_ = machine.train()
            folder = Path(run, "model")
            self._files = PackedModel.of(folder).files
            self._model = model_folder.load_model(folder, machine._config)
        self._columns, self.n_features_in_ = list(rows.columns), rows.shape[1]
        if isinstance(data, pd.DataFrame) and all(isinstance(name, str) for name in data.columns):
            self.feature_names_in_ = np.array(data.columns, dtype=object)
        elif hasattr(self, "feature_names_in_"):  # those of an earlier fit
            del self.feature_names_in_

    def _answers(self, data: Any, options: PredictOptions) -> list[dict[str, list[Any]]]:
        """Return the predicted columns of each chunk of rows."""
        processor = self._model.processor
        with _as_value_errors():
            wanted = processor.wanted(labels=False)
            frame = _as_frame(data, self._columns, wanted.inputs)
            chunks = read_inputs(frame, DataSection(), wanted, processor.inputs)
            return [self._model.answer(rows, options) for rows in chunks]

    def _predict_columns(self, data: Any, options: PredictOptions, columns: list[str]) -> Array:
        """Predict, and return these numeric columns of the predictions as `[rows, columns]`."""
        parts = [np.zeros((0, len(columns)))]
        for answers in self._answers(data, options):
            zeros = [0.0] * len(answers["prediction"])
            parts.append(np.column_stack([answers.get(name, zeros) for name in columns]))
        return np.concatenate(parts)


class TextClassifier(ClassifierMixin, _TextEstimator):  # type: ignore[misc]
    """Predicts one class for each text, or for each row of a DataFrame.

    Its arguments are the keys of a config, and `verbose`, which shows the training's progress.
    """

    _problem = "classification"

    def fit(self, X: Any, y: Any) -> Self:  # noqa: N803
        """Train on texts or a DataFrame, and a label for each."""
        with _as_value_errors(ValueError):
            labels = column_or_1d(y, warn=True)
            if pd.isna(labels).any():
                raise UserError("y has gaps. Leave those rows out, or fill their labels in.")
            if len({isinstance(label, str) for label in labels.tolist()}) > 1:
                raise UserError("y mixes texts and numbers. Give its labels one type.")
            check_classification_targets(labels)
        classes, ids = np.unique(labels, return_inverse=True)
        cells = _cells_for(to_builtin(classes))
        names = [cell if isinstance(cell, str) else as_name(cell) for cell in cells]
        self._train(X, y, [cells[number] for number in ids], {"exact_labels": True})
        (problem,) = self._model.problems.values()
        assert isinstance(problem, Classification)
        names = list(map(problem.decision.checked, names))
        if described := [name for name in classes_of(problem) if name not in names]:
            without_rows = np.array(described).astype(classes.dtype.type)  # from `labels`
            classes, names = np.concatenate([classes, without_rows]), names + described
        order = np.argsort(classes, kind="stable")
        self.classes_, self._names = classes[order], [names[number] for number in order]
        return self

    def predict_proba(self, X: Any) -> Array:  # noqa: N803
        """Return calibrated probabilities, in the order of `classes_`."""
        check_is_fitted(self)
        columns = [f"confidence@{name}" for name in self._names]
        rounded = self._predict_columns(X, PredictOptions(probabilities=True), columns)
        return rounded / rounded.sum(axis=1, keepdims=True)

    def predict(self, X: Any) -> Array:  # noqa: N803
        """Return each row's class, in the type of the training labels.

        It is the likeliest, unless the target has a threshold or an order.
        """
        check_is_fitted(self)
        (problem,) = self._model.problems.values()
        assert isinstance(problem, Classification)
        places = dict(
            zip(problem.label_values, map(self._names.index, classes_of(problem)), strict=True)
        )
        chosen = [
            places[label]
            for part in self._answers(X, PredictOptions())
            for label in part["prediction"]
        ]
        return self.classes_[np.array(chosen, int)]


class TextRegressor(RegressorMixin, _TextEstimator):  # type: ignore[misc]
    """Predicts one number for each text, or for each row of a DataFrame.

    Its arguments are the keys of a config, and `verbose`, which shows the training's progress.
    """

    _problem = "regression"

    def fit(self, X: Any, y: Any) -> Self:  # noqa: N803
        """Train on texts or a DataFrame, and a number for each."""
        with _as_value_errors(ValueError):
            numbers = column_or_1d(y, dtype=np.float64, warn=True)
        if not np.isfinite(numbers).all():
            raise EstimatorError("y has gaps or infinities. Leave those rows out.")
        self._train(X, y, numbers.tolist(), {})
        return self

    def predict(self, X: Any) -> Array:  # noqa: N803
        """Return the predicted number for each row."""
        check_is_fitted(self)
        return self._predict_columns(X, PredictOptions(), ["prediction"])[:, 0]


def _cells_for(classes: list[Any]) -> list[Any]:
    """Return a cell for each class, such that the model tells them all apart.

    In a table, a blank cell is no label, and composed and decomposed accents are one. For
    scikit-learn every string is a class of its own, so such strings are put in JSON's quotes.
    """
    taken = {label for label in classes if isinstance(label, str)}
    cells = []
    for label in classes:
        cell = label
        if isinstance(label, str):
            composed = unicodedata.normalize("NFC", label)
            if label.strip() and (composed == label or composed not in taken):
                taken.add(composed)
            else:
                while cell in taken:
                    cell = json.dumps(cell)
                taken.add(cell)
        cells.append(cell)
    return cells


def _as_frame(data: Any, *layouts: list[str]) -> pd.DataFrame:
    """Convert X to a DataFrame. Unnamed columns are named by the first layout of their number."""
    if isinstance(data, str) or hasattr(data, "toarray"):
        raise UserError("X must be a list of texts, or a DataFrame. Pass the texts themselves.")
    name = getattr(data, "name", None) if isinstance(data, pd.Series) else None
    defaults = layouts[-1] if layouts else [name if isinstance(name, str) else "text"]
    data = wrap_single_row(data, defaults)
    if isinstance(data, pd.DataFrame):
        return data.rename(columns=str)
    frame = pd.DataFrame(list(data), dtype=object).infer_objects()
    if not len(frame):
        return pd.DataFrame(columns=defaults)
    if not pd.api.types.is_integer_dtype(frame.columns):  # they were dicts
        return frame.rename(columns=str)
    count = frame.shape[1]
    for names in layouts or (defaults, [f"x{number}" for number in range(count)]):
        if len(names) == count:
            return frame.set_axis(names, axis=1)
    raise UserError(f"X has {counted(count, 'column')}, but the model reads {listed(defaults)}.")


def _input_type(column: "pd.Series[Any]") -> str:
    if isinstance(column.dtype, pd.CategoricalDtype) or pd.api.types.is_bool_dtype(column):
        return "category"
    return "number" if pd.api.types.is_numeric_dtype(column) else "text"


@contextmanager
def _as_value_errors(also: type[Exception] = UserError) -> Iterator[None]:
    """Re-raise a `UserError`, or an `also` from scikit-learn's checks, as an `EstimatorError`."""
    try:
        yield
    except (UserError, also) as error:
        raise EstimatorError(str(error)) from None
