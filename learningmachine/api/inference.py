"""`test`, `predict` and `embed`: run a trained model on rows."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from learningmachine import limits, user_cache
from learningmachine.config.config import Config
from learningmachine.config.loader import override_data_section
from learningmachine.config.sections import DataSection
from learningmachine.data.arrays import Array
from learningmachine.data.tables import writer
from learningmachine.data.tables.reader import STANDARD_STREAM, Source, files_of
from learningmachine.data.tables.table import Table
from learningmachine.errors import UserError, argument, quoted
from learningmachine.files import scratch_folder
from learningmachine.llm.settings import AskLLM
from learningmachine.model import embedding
from learningmachine.model.model import Model
from learningmachine.model.retrieval_index import with_candidates_from
from learningmachine.model.scores import Scores
from learningmachine.permissions import as_private_as
from learningmachine.problems.problem import PredictOptions
from learningmachine.storage.export_folder import OnnxPredictor
from learningmachine.storage.model_folder import files_in, load_model, save_whole_model
from learningmachine.storage.outputs import check_not_trained_on, check_output
from learningmachine.storage.packed_model import PackedModel
from learningmachine.storage.row_sources import row_sources

_VECTOR_FORMATS = {"", "txt", "npy", *writer.WRITTEN_FORMATS} - {"conll", "conllu"}


@dataclass
class TrainedModel:
    """A model's folder, the settings for reading rows, and the config that names it, if any."""

    folder: Path
    settings: DataSection
    config: Config | None
    loaded: Model | None = None
    plugins: Sequence[Path] = ()
    """The plugin files that were run for it, beside those of the config."""
    _packed: PackedModel | None = None
    _stamps: list[tuple[int, ...]] | None = None

    @classmethod
    def from_config(cls, config: Config, loaded: Model | None = None) -> Self:
        """Return the model in a config's run folder. It is loaded when it is first needed."""
        return cls(config.output, config.data, config, loaded)

    @classmethod
    def from_folder(
        cls, folder: Path, overrides: Sequence[str] = (), plugins: Sequence[Path] = ()
    ) -> Self:
        """Load a model. `overrides` change the `data` keys that it was stored with."""
        model = load_model(folder)
        trained = cls(folder, _settings_for_new_files(model, overrides), None, None, plugins)
        trained.use(model)
        return trained

    @classmethod
    def from_packed(cls, packed: PackedModel) -> Self:
        """Open a model that has no folder."""
        model = packed.open()
        return cls(Path(), _settings_for_new_files(model), None, model, _packed=packed)

    def use(self, model: Model | None) -> None:
        """Take the model that the folder holds now, or with None load it when it is needed."""
        self.loaded, self._packed = model, None
        self._stamps = _stamps_of(self.folder) if model else None

    @property
    def all_plugins(self) -> list[Path]:
        """The plugin files that were named for it, or that its config names."""
        return [*self.plugins, *(self.config.plugins if self.config else [])]

    def pack(self) -> PackedModel:
        """Return the model's files. If its folder has changed since, they are written anew."""
        model = self.model
        if self._packed is None:
            plugins = self.all_plugins
            if self._stamps == _stamps_of(self.folder):
                self._packed = PackedModel.of(self.folder, plugins)
            elif isinstance(model.predictor, OnnxPredictor):
                raise UserError(f"{self.folder}: this export has changed or gone. Load it again.")
            else:
                with scratch_folder() as folder:
                    save_whole_model(folder, model)
                    self._packed = PackedModel.of(folder, plugins)
        return self._packed

    @property
    def model(self) -> Model:
        """The model itself."""
        if self.loaded is None:
            self.use(load_model(self.folder, self.config))
        assert self.loaded
        return self.loaded

    def source(self, data: Source | None, key: str) -> Source:
        """Return `data`, or if it is None the files that the config names under `data.KEY`."""
        if data is not None:
            return data
        if self.config is None:
            raise UserError("Say which data to use: a saved model does not know where any is.")
        files: Source | None = getattr(self.config.data, key)
        if files is None:
            raise UserError(
                f"{self.config.where('data')}: add the key {quoted(key)}, or pass the data to use."
            )
        return files


def _settings_for_new_files(model: Model, overrides: Sequence[str] = ()) -> DataSection:
    """Return the `data` keys that a model was stored with, but for the encoding.

    Read as cp1252, a UTF-8 file would be garbled in silence, where the reverse is an error.
    """
    config = replace(model.config, data=replace(model.config.data, encoding=DataSection.encoding))
    return override_data_section(config, overrides) if overrides else config.data


def _stamps_of(folder: Path) -> list[tuple[int, ...]]:
    """Return what changes when a model's files do."""
    with suppress(UserError, OSError):
        return [(s.st_ino, s.st_size, s.st_mtime_ns) for s in map(Path.stat, files_in(folder))]
    return []


def test(
    trained: TrainedModel,
    data: Source | None = None,
    *,
    metrics: Sequence[str] = (),
    keep_seen: bool = False,
    candidates: Source | None = None,
) -> Scores:
    """Return a model's scores on labelled rows, by default those of `data.test`."""
    source = trained.source(data, "test")
    settings = replace(trained.settings, keep_seen=keep_seen or trained.settings.keep_seen)
    model = trained.model.with_metrics(metrics, argument("metrics"))
    return with_candidates_from(model, candidates, settings).evaluate(source, settings)


def predict(
    trained: TrainedModel,
    data: Source | None,
    options: PredictOptions,
    *,
    candidates: Source | None = None,
    file_format: str | None = None,
    ask_llm: AskLLM | None = None,
    workers: int = 1,
) -> Iterator[Table]:
    """Return the rows with their predictions, in chunks that `file_format` can hold."""
    if not 1 <= workers <= limits.WORKERS:
        raise UserError(f"{argument('workers')} must be 1 to {limits.WORKERS}, but is {workers}.")
    if workers > 1 and candidates is not None:
        raise UserError(
            f"each worker would index the candidates. Leave {argument('workers')} out, or train a"
            " model with them in `data.candidates`."
        )
    source, model = trained.source(data, "predict"), trained.model
    if workers > 1 and STANDARD_STREAM in map(str, files_of(source)):
        raise UserError(
            f"workers read ahead, and stdin may wait for its answers. Name a file, or leave"
            f" {argument('workers')} out."
        )
    if file_format in ("conll", "conllu"):
        is_tagger = any(problem.kind == "tagging" for problem in model.problems.values())
        if options.entities or options.tokenize or not is_tagger:
            raise UserError(
                "CoNLL holds only the tags of text that is already tokenised, and no entities."
                " Write .tsv or .jsonl."
            )
        options = replace(options, pretokenized=True)
    with user_cache.bypassed():  # a model in use leaves no trace of its rows
        model = with_candidates_from(model, candidates, trained.settings)
    answer = None
    if workers > 1:
        from learningmachine.deployment.parallel_prediction import in_workers

        opening = trained.pack(), trained.all_plugins, trained.config
        answer = in_workers(*opening, model, options, workers)
    tables = model.predict(source, trained.settings, options, answer)
    if not ask_llm:
        return tables
    from learningmachine.llm.cascade import Cascade  # a plain `predict` needs no HTTP

    return Cascade(model, ask_llm).over(tables)


def predict_to_file(
    trained: TrainedModel,
    data: Source | None,
    options: PredictOptions,
    out: Path,
    *,
    candidates: Source | None = None,
    ask_llm: AskLLM | None = None,
    workers: int = 1,
    raw: bool = False,
    keep: Sequence[Path] = (),
) -> None:
    """Write the rows with their predictions. `keep` names more files that `out` may not replace."""
    file_format = writer.output_format(out)
    with _guard_output(out, trained, [trained.source(data, "predict"), candidates], keep):
        tables = predict(
            trained,
            data,
            options,
            candidates=candidates,
            file_format=file_format,
            ask_llm=ask_llm,
            workers=workers,
        )
        writer.write_file(tables, out, raw=raw)


def embed(
    trained: TrainedModel, data: Source | None = None, *, as_candidates: bool = False
) -> Iterator[tuple[Table, Array]]:
    """Return the rows and their vectors, in chunks."""
    source = trained.source(data, "predict")
    return embedding.embed(trained.model, source, trained.settings, as_candidates=as_candidates)


def embed_to_file(
    trained: TrainedModel,
    data: Source | None,
    out: Path,
    *,
    as_candidates: bool = False,
    keep: Sequence[Path] = (),
) -> None:
    """Write the rows with their vectors, or to a `.npy` file the vectors alone."""
    extension = out.suffix.lower().removeprefix(".")
    if extension not in _VECTOR_FORMATS:
        raise UserError(
            f"{out}: this format holds no vector. Write .npy, .jsonl, .parquet or .tsv."
        )
    with _guard_output(out, trained, [trained.source(data, "predict")], keep):
        chunks = embed(trained, data, as_candidates=as_candidates)
        if extension == "npy":
            writer.write_matrix((vectors for _, vectors in chunks), out)
        else:
            writer.write_file(with_vector_column(chunks), out)


def with_vector_column(chunks: Iterator[tuple[Table, Array]]) -> Iterator[Table]:
    """Yield each table with a column of its vectors, at the seven digits that a float32 has."""
    for table, vectors in chunks:
        cells = [[float(f"{x:.7g}") for x in vector] for vector in vectors.tolist()]
        yield table.with_columns({"vector": cells})


def _guard_output(
    out: Path, trained: TrainedModel, sources: list[Source | None], keep: Sequence[Path]
) -> AbstractContextManager[None]:
    """Refuse an `out` that is an input. Return a context that keeps it as private as the inputs."""
    tables = [file for source in sources if source is not None for file in files_of(source)]
    check_output(out, [*tables, *keep, *(trained.config.files if trained.config else [])])
    check_not_trained_on(out, trained.model)
    return as_private_as(row_sources(tables, [trained.folder]))
