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
from learningmachine.data.tables.cells import as_name, plain
from learningmachine.errors import UserError, counted, listed, quoted
from learningmachine.files import atomic_folder, scratch_folder
from learningmachine.given_rows import as_several
from learningmachine.machine import LearningMachine, arguments_for_flags
from learningmachine.pipeline.corpus import read_inputs
from learningmachine.problems.capabilities import classes_of
from learningmachine.problems.problem import PredictOptions
from learningmachine.registry import run_plugins
from learningmachine.storage import model_folder
from learningmachine.storage.outputs import check_model_folder

_SET_BY_THE_ESTIMATOR = {"problem", "column", "multi_label", "names"}
_ONE_AT_A_TIME = threading.Lock()  # a training seeds torch and takes over our logger


class EstimatorError(UserError, ValueError):
    """A user's mistake, as the class that scikit-learn expects."""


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
        """A name such as `training__optimizer__lr` sets one key within a section."""
        super().set_params(**{name: own for name, own in params.items() if "__" not in name})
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
        with _as_value_errors(), arguments_for_flags():
            check_model_folder(Path(folder), None, replace=force)
            with atomic_folder(Path(folder), replacing=model_folder.CONTENTS) as draft:
                self._write(draft)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.one_d_array = True, True
        tags.input_tags.two_d_array = False
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the model's files, which every later release can open."""
        return {name: own for name, own in super().__getstate__().items() if name != "_model"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_files" in state:
            run_plugins(self.plugins or [])
            with scratch_folder() as folder:
                self._write(folder)
                self._model = model_folder.load_model(folder)

    def _train(self, given: Any, y: Any, labels: list[Any], options: dict[str, Any]) -> None:
        with _as_value_errors(ValueError):
            check_consistent_length(rows := _frame(given), labels)
        if twice := set(rows.columns[rows.columns.duplicated()]):
            raise EstimatorError(f"X has several columns named {listed(sorted(twice))}. Keep one.")
        for key in ("target", "data", "training"):
            if not isinstance(own := getattr(self, key), dict | None):
                raise EstimatorError(f"{key} must be a dict of its options, but is {quoted(own)}.")
        if fixed := sorted(_SET_BY_THE_ESTIMATOR.intersection(self.target or {})):
            raise EstimatorError(f"target.{fixed[0]} is for `LearningMachine`. Remove it.")
        column = name if isinstance(name := getattr(y, "name", None), str) else "target"
        while column.casefold() in map(str.casefold, rows.columns):
            column += "_to_predict"
        keys = self.get_params(deep=False) | {
            "problem": self._problem,
            "inputs": self.inputs or {name: {"type": _type_of(rows[name])} for name in rows},
            "target": options | (self.target or {}) | {"column": column},
            "data": (self.data or {}) | {"train": rows.assign(**{column: labels})},
            "training": (self.training or {}) | {"report": False},
            "verbose": None,
        }
        shown = logging.INFO if self.verbose else logging.WARNING
        with scratch_folder() as run, _as_value_errors():
            config = {key: own for key, own in keys.items() if own is not None}
            with _ONE_AT_A_TIME, logging_for_a_program(shown):
                self.metrics_ = (machine := LearningMachine(config | {"output": run})).train()
            folder = Path(run, "model")
            self._files = {
                path.relative_to(folder).as_posix(): path.read_bytes()
                for path in model_folder.files_in(folder)
            }
            self._model = model_folder.load_model(folder, machine._config)
        self._columns, self.n_features_in_ = list(rows.columns), rows.shape[1]
        if isinstance(given, pd.DataFrame) and all(isinstance(name, str) for name in given.columns):
            self.feature_names_in_ = np.array(given.columns, dtype=object)
        elif hasattr(self, "feature_names_in_"):  # those of an earlier fit
            del self.feature_names_in_

    def _write(self, folder: Path) -> None:
        for name, content in self._files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_bytes(content)

    def _answers(self, given: Any, options: PredictOptions, columns: list[str]) -> Array:
        """`[rows, columns]` of what `predict` would add."""
        processor, parts = self._model.processor, [np.zeros((0, len(columns)))]
        with _as_value_errors():
            wanted = processor.wanted(labels=False)
            frame = _frame(given, self._columns, wanted.inputs)
            for rows in read_inputs(frame, DataSection(), wanted, processor.inputs):
                answers = self._model.answer(rows, options)
                parts.append(np.column_stack([answers.get(c, [0.0] * len(rows)) for c in columns]))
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
            if len({isinstance(own, str) for own in labels.tolist()}) > 1:
                raise UserError("y mixes texts and numbers. Give its labels one type.")
            check_classification_targets(labels)
        classes, ids = np.unique(labels, return_inverse=True)
        cells = _cells_for(plain(classes))
        names = [cell if isinstance(cell, str) else as_name(cell) for cell in cells]
        self._train(X, y, [cells[number] for number in ids], {"exact_labels": True})
        (problem,) = self._model.problems.values()
        if described := [name for name in classes_of(problem) if name not in names]:
            more = np.array(described).astype(classes.dtype.type)  # `labels` that have no row
            classes, names = np.concatenate([classes, more]), names + described
        order = np.argsort(classes, kind="stable")
        self.classes_, self._names = classes[order], [names[number] for number in order]
        return self

    def predict_proba(self, X: Any) -> Array:  # noqa: N803
        """Calibrated probabilities, in the order of `classes_`."""
        check_is_fitted(self)
        columns = [f"confidence@{name}" for name in self._names]
        rounded = self._answers(X, PredictOptions(probabilities=True), columns)
        return rounded / rounded.sum(axis=1, keepdims=True)

    def predict(self, X: Any) -> Array:  # noqa: N803
        """The likeliest of `classes_`, which have the type of the training labels."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]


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
        """A number for each row."""
        check_is_fitted(self)
        return self._answers(X, PredictOptions(), ["prediction"])[:, 0]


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


def _frame(given: Any, *layouts: list[str]) -> pd.DataFrame:
    """Columns that have no names take those of the first layout that has as many."""
    if isinstance(given, str) or hasattr(given, "toarray"):
        raise UserError("X must be a list of texts, or a DataFrame. Pass the texts themselves.")
    name = getattr(given, "name", None) if isinstance(given, pd.Series) else None
    usual = layouts[-1] if layouts else [name if isinstance(name, str) else "text"]
    given = as_several(given, usual)
    if isinstance(given, pd.DataFrame):
        return given.rename(columns=str)
    if not len(frame := pd.DataFrame(list(given), dtype=object).infer_objects()):
        return pd.DataFrame(columns=usual)
    if not pd.api.types.is_integer_dtype(frame.columns):  # they were dicts
        return frame.rename(columns=str)
    count = frame.shape[1]
    for names in layouts or (usual, [f"x{number}" for number in range(count)]):
        if len(names) == count:
            return frame.set_axis(names, axis=1)
    raise UserError(f"X has {counted(count, 'column')}, but the model reads {listed(usual)}.")


def _type_of(column: "pd.Series[Any]") -> str:
    if isinstance(column.dtype, pd.CategoricalDtype) or pd.api.types.is_bool_dtype(column):
        return "category"
    return "number" if pd.api.types.is_numeric_dtype(column) else "text"


@contextmanager
def _as_value_errors(of_checks: type[Exception] = UserError) -> Iterator[None]:
    """`of_checks` is the error by which scikit-learn refuses an argument."""
    try:
        yield
    except (UserError, of_checks) as error:
        raise EstimatorError(str(error)) from None
