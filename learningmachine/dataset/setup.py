"""The `Setup` of a run: everything that is checked and known before a row is read."""

from dataclasses import dataclass, replace

import numpy as np

from learningmachine.config.config import Config
from learningmachine.config.description import find_model
from learningmachine.config.sections import Files
from learningmachine.data.tables.reader import files_of
from learningmachine.dataset.builder import UNLABELLED, KeptSplit, Key, Precedents
from learningmachine.dataset.distillation import match_targets, teachers_rows
from learningmachine.errors import UserError, import_extra, located
from learningmachine.files import digest_of
from learningmachine.model.fitter_choice import choose_fitter
from learningmachine.model.plan import Plan
from learningmachine.model.processor import Processor, States
from learningmachine.model.seen_rows import SeenRows
from learningmachine.network.frozen_layers import with_precisions
from learningmachine.problems.capabilities import Described
from learningmachine.problems.metrics.metric import reported_metrics
from learningmachine.storage.model_folder import files_in, load_processor

TEACHER, CANDIDATES, EXCLUDE = ("teacher",), ("candidates",), ("exclude",)


@dataclass(frozen=True)
class Setup:
    """What is known before a row is read: a plan whose shapes fit, and each data set's hash."""

    plan: Plan
    unfitted: Processor
    earlier: Processor | None
    """The processor of the model that training starts from."""
    digests: dict[Key, str]
    settled: States
    """The `vocabularies` of a run that is resumed."""
    precedents: Precedents

    def keeping(self, split: KeptSplit) -> "Setup":
        """Return the setup of a run that must hold out the same rows as an earlier one."""
        return replace(self, precedents=replace(self.precedents, split=split))


def check_before_reading(plan: Plan) -> None:
    """Refuse unknown metrics, missing packages and files, and data that nothing would use."""
    config = plan.config
    check_options(plan)
    if config.llm and not config.llm_labels:
        raise UserError(
            f"{config.where('llm')}: only `train` asks an LLM, and this command needs people's"
            " labels. Remove this section and `data.unlabelled`, or use `train --auto`."
        )
    if config.data.train is None:
        with located(config.where("data")):
            _require_something_to_learn(plan)
    if config.data.unlabelled and not (
        config.has_teacher
        or config.auto
        or any(choose_fitter(member).few_shot for member in config.members)
    ):
        raise UserError(
            f"{config.where('data', 'unlabelled')}: only a teacher or `template: few_shot` can use"
            " these rows. Use that, `llm` or the command `distill`, or remove this key."
        )
    check_files(config)


def check_options(plan: Plan) -> None:
    """Refuse unknown metrics, missing packages, and keys that do not suit the problem."""
    config = plan.config
    for problem in plan.problems.values():
        reported_metrics(problem)
    if config.training.mlflow:
        with located(config.where("training", "mlflow")):
            import_extra("mlflow", "mlflow", "This")
    if config.data.candidates and not plan.retrieves:
        raise UserError(
            f"{config.where('data', 'candidates')}: only retrieval has these. Remove this key."
        )


def check_files(config: Config) -> None:
    """Refuse a config that names a data file which is not there."""
    for key, source in data_sources(config).items():
        for path in files_of(source):
            if not path.is_file() and not path.is_dir():
                raise UserError(
                    f"{config.where('data', *key)}: there is no file {path}."
                    " A path in a config starts from the config's folder."
                )


def _require_something_to_learn(plan: Plan) -> None:
    """Refuse a config without `data.train`, unless its model can do without labelled rows."""
    config, lacking = plan.config, 'add the key "train", the file to learn from.'
    described = [p for p in plan.problems.values() if isinstance(p, Described)]
    if plan.retrieves:
        if not config.data.candidates:
            raise UserError('add "candidates", the table to search, or "train", a file of pairs.')
        untrained = {node.layer for node in plan.nodes} - {"Pretrained", "Pool", "Retriever"}
        if untrained and not config.training.init_from:
            raise UserError(f"{lacking} With no pairs, only a pretrained encoder has vectors.")
    elif len(described) < len(plan.problems):
        raise UserError(lacking)
    elif not (plan.fitter.few_shot and all(problem.fixed for problem in described)):
        raise UserError(
            f"{lacking} With no labelled row, write `template: few_shot`, and give the target its"
            " `labels`."
        )
    if config.partners or config.auto or config.data.fold:
        raise UserError(f"{lacking} A blend, a search and folds all need labelled rows.")


def set_up(plan: Plan, tokenizers: States | None = None, settled: States | None = None) -> Setup:
    """Check a plan's shapes, teacher and earlier model, and hash its data files.

    `tokenizers` and `settled` are the tokenizers and vocabularies of a run that is resumed.
    """
    config, cfg = plan.config, plan.config.training
    if cfg.tensorboard:
        with located(config.where("training", "tensorboard")):
            import_extra("tensorboard", "tensorboard", "This")
    with located(config.where("training", "init_from")):
        earlier = load_processor(find_model(cfg.init_from))[1] if cfg.init_from else None
    unfitted = Processor.unfitted(plan, earlier, tokenizers)
    plan = with_precisions(plan, unfitted)
    if not cfg.solver and plan.nodes:
        from learningmachine.network.network import check_shapes  # this needs torch

        plan = check_shapes(plan, unfitted)
    digests = {key: digest_of(files_of(source)) for key, source in data_sources(config).items()}
    if cfg.teacher:
        with located(config.where("training", "teacher")):
            match_targets(load_processor(find_model(cfg.teacher.model))[1], unfitted)
        digests[TEACHER] = digest_of(files_in(cfg.teacher.model))
    if not earlier and config.earlier_model:
        earlier_rows = load_processor(find_model(config.earlier_model))[1].seen
    else:
        earlier_rows = earlier.seen if earlier else SeenRows()
    if cfg.teacher and not config.data.keep_seen:
        earlier_rows |= teachers_rows(config)
    if llm_labels := config.llm_labels:
        earlier_rows |= SeenRows.of(
            *(np.array(k, np.int64) for k in (llm_labels.learnt, llm_labels.held_out))
        )
    return Setup(plan, unfitted, earlier, digests, settled or {}, Precedents(earlier_rows))


def data_sources(config: Config) -> dict[Key, Files]:
    """Return the files that a config reads, by their keys under `data`."""
    data = config.data
    others: dict[Key, Files | None]
    others = {UNLABELLED: data.unlabelled, CANDIDATES: data.candidates, EXCLUDE: data.exclude}
    if data.unlabelled:
        others |= {("unscored", str(n)): files for n, files in enumerate(config.unscored_sets)}
    return data.labelled_sets | {key: files for key, files in others.items() if files}
