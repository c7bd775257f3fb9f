"""The step before a run with `llm`: check the config, ask the LLM, and add its labels."""

import logging

from learningmachine.config.config import Config
from learningmachine.config.loader import with_template
from learningmachine.config.sections import text_inputs
from learningmachine.console import log_held_back
from learningmachine.dataset.distillation import unlabelled_rows
from learningmachine.dataset.findings import with_group_columns, with_keys_as_written
from learningmachine.dataset.setup import check_files, check_options, set_up
from learningmachine.errors import UserError, located
from learningmachine.events import Listener, ignore
from learningmachine.fitters.gradient.distributed import torchrun_rank
from learningmachine.fitters.pipeline import check_optimizers
from learningmachine.labelling.learner import MEGABYTES, few_shot_template
from learningmachine.llm.answer_log import log_path
from learningmachine.llm.question import kind_of
from learningmachine.model.plan import plan_of
from learningmachine.model.processor import Processor
from learningmachine.runs.run import RunWriter, Start
from learningmachine.runs.training import refuse_devices
from learningmachine.storage.append_log import locked_log
from learningmachine.storage.outputs import check_folder
from learningmachine.teaching.teacher import TABLE, LLMTeacher, Preview

log = logging.getLogger(__name__)

_OTHER_OFFSETS = ("inclusive_end", "crlf_as_one")


def preview(config: Config) -> Preview:
    """Return the prompt, and the calls and tokens that `train` would spend. Nothing is sent."""
    return LLMTeacher(_checked(config)).preview()


def ask_llm(config: Config, start: Start, devices: int = 1, events: Listener = ignore) -> Config:
    """Ask the LLM, and return the config that trains on its answers.

    All that could refuse the run is checked before the first call.
    """
    if torchrun_rank() is not None:
        raise UserError(f"{config.where('llm')}: one process asks the LLM. Leave torchrun out.")
    config, path = _checked(config), log_path(config)
    if megabytes := MEGABYTES.get(config.template or ""):
        log.info("The model is %s, which downloads %d MB at first use.", config.template, megabytes)
    check_options(plan := plan_of(config))
    check_optimizers(config)
    refuse_devices(plan, devices)
    set_up(plan)
    run = RunWriter(config, start)
    run.check()
    run.manifest.refuse_others([TABLE])
    check_folder(path.parent, path, "`llm.log`")
    with run.claimed(can_resume=False):
        path.parent.mkdir(parents=True, exist_ok=True)
        with locked_log(path, "another run is asking for these answers. Wait for it to end."):
            teacher = LLMTeacher(config)
            if path.parent == run.path:
                run.manifest.claim(path.name)  # so that no command's output replaces it
            if not start.resume:  # a checkpoint or a search goes on with the rows that it had
                teacher.ask(config.template, events)
            llm_labels = teacher.labels()
    # The config that `auto` writes must find the same answers from its own folder.
    return with_keys_as_written(config, ("llm",), {"log": str(path.absolute())}).with_llm_labels(
        llm_labels
    )


def _checked(config: Config) -> Config:
    """Refuse what an LLM cannot teach. Return the config with its default student and groups."""
    processor = Processor.for_reading(config)
    problem, data = next(iter(processor.problems.values())), config.data
    options = problem.target.cfg.options
    with located(config.where("llm")):
        kind = kind_of(config, problem)
        if not data.unlabelled:
            raise UserError("name the texts for the LLM to label in `data.unlabelled`.")
        if config.training.teacher:
            raise UserError("a run has one teacher. Remove this section or `training.teacher`.")
        if data.fold or not (data.hold_out or data.valid):
            raise UserError(
                "folds would score the model on the LLM's labels. Leave them and `data.hold_out`"
                " out, and name people's rows in `data.test`."
            )
        if options.get("offsets") not in (None, "characters") or any(
            map(options.get, _OTHER_OFFSETS)
        ):
            raise UserError(
                "the LLM's spans count characters, up to the one after their end. Convert the"
                " labelled files to that, and remove the target's other way of counting."
            )
    check_files(config)
    names_a_model = config.given.keys() & {"template", "architecture", "blend", "auto"}
    is_one_text = len(config.inputs) == len(text_inputs(config.inputs)) == 1
    if config.training.solver and not names_a_model and kind != "spans" and is_one_text:
        with log_held_back():
            rows = next(unlabelled_rows(processor, data), None)
        if template := few_shot_template(rows.texts(*config.inputs) if rows else []):
            config = with_template(config, template)
    return with_group_columns(config)
