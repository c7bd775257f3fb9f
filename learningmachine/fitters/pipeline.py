"""From a config to a `Fit`, in memory: fit, add the novelty detector, compress and blend."""

import logging
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from learningmachine.config.config import Config
from learningmachine.config.training_section import CheckpointsSection
from learningmachine.console import log_held_back
from learningmachine.dataset.builder import KeptSplit
from learningmachine.dataset.dataset import Dataset, prepare
from learningmachine.dataset.findings import plan_with_findings
from learningmachine.dataset.setup import check_before_reading, set_up
from learningmachine.errors import UserError
from learningmachine.events import Finished, Listener, MemberStarted, ignore, send_to_all
from learningmachine.files import scratch_folder
from learningmachine.fitters.callbacks import Callback, CallbackListener
from learningmachine.fitters.fit import Fit, ValidatedOn, blend
from learningmachine.fitters.fitter import Fitter
from learningmachine.fitters.gradient.distributed import DistContext
from learningmachine.fitters.index import IndexFitter
from learningmachine.fitters.novelty import add_novelty_detector
from learningmachine.fitters.progress import show_progress
from learningmachine.model.fitter_choice import GradientSteps, Indexing, Solver, choose_fitter
from learningmachine.model.plan import Plan, plan_of
from learningmachine.storage import model_folder, pruning

log = logging.getLogger(__name__)

TRIAL_ERRORS = (UserError, RuntimeError, MemoryError)
"""The errors that end one trial of a search, and not the others."""


def fitter_for(plan: Plan, dist: DistContext | None = None) -> Fitter:
    """Return the fitter that a plan has chosen. Torch is imported only for gradient steps."""
    if isinstance(plan.fitter, Indexing):
        return IndexFitter()
    if isinstance(plan.fitter, Solver):
        from learningmachine.fitters.linear.fitter import SolverFitter

        return SolverFitter()
    from learningmachine.fitters.gradient.fitter import GradientFitter

    return GradientFitter(dist)


def check_optimizers(config: Config) -> None:
    """Let torch check the arguments of the optimizers, for each member that takes steps."""
    for member in config.members:
        if isinstance(choose_fitter(member), GradientSteps):
            from learningmachine.fitters.gradient import optimizers

            optimizers.check_settings(member)


def fit_model(
    dataset: Dataset,
    events: Listener = ignore,
    *,
    hooks: Listener = ignore,
    dist: DistContext | None = None,
) -> Fit:
    """Fit the whole model that a data set's plan describes.

    Args:
        dataset: The encoded rows.
        events: A listener for the events of every member of a blend.
        hooks: A listener for the first member's events only. It is called before `events`.
        dist: The processes that train the first member, of which this must be the main one.
    """
    config = dataset.plan.config
    if config.template:
        log.info("The model is a template, which `zoo show %s` prints.", config.template)
    with show_progress(dataset) as progress:
        fit = fitter_for(dataset.plan, dist).fit(dataset, send_to_all(progress, hooks, events))
    fit = add_novelty_detector(fit, dataset)
    if config.training.megabytes:
        fit = _compress(fit, dataset, config.training.megabytes)
    return _blend_with_partners(fit, dataset, events) if config.partners else fit


def as_trial(config: Config, cache: Path) -> Config:
    """Return a config that never reads the test rows. It encodes into `cache` by default."""
    data = replace(config.data, test=None, monitor=None, cache=config.data.cache or cache)
    training = replace(
        config.training,
        report=False,
        mlflow=False,
        test_each_best=False,
        checkpoints=CheckpointsSection(every_epochs=None),
    )
    kept = data.labelled_sets
    unscored = [files for key, files in config.data.labelled_sets.items() if key not in kept]
    unscored += config.unscored_sets
    return replace(config, data=data, training=training, unscored_sets=tuple(unscored))


def fit_trial(
    config: Config,
    events: Listener = ignore,
    *,
    callbacks: Sequence[Callback] = (),
    split: KeptSplit = None,
    quiet: bool = True,
) -> Fit:
    """Fit a config from `as_trial`, with no run folder. If `quiet`, nothing is logged.

    It keeps a given `split`.
    """
    assert config.data.cache
    with log_held_back() if quiet else nullcontext(), scratch_folder() as folder_for_callbacks:
        plan = plan_of(config)
        check_before_reading(plan)
        check_optimizers(config)
        setup = set_up(plan_with_findings(plan)).keeping(split)
        hooks = CallbackListener(config.training, folder_for_callbacks, callbacks)
        fit = fit_model(prepare(setup, config.data.cache), events, hooks=hooks)
        hooks(Finished(fit.validation_metrics()))
    return fit


def _compress(fit: Fit, dataset: Dataset, megabytes: float) -> Fit:
    """Shrink a model whose files would be larger than `megabytes`, and validate it anew."""
    config = dataset.plan.config
    with scratch_folder() as scratch:
        whole, small = scratch / "whole", scratch / "small"
        model_folder.save_whole_model(whole, fit.model)
        if model_folder.megabytes_of(whole) <= megabytes:
            return fit
        try:
            pruning.shrink(fit.model, whole, small, megabytes)
        except pruning.TooLargeError as error:
            log.warning("%s: %s It is kept whole.", config.where("training", "megabytes"), error)
            return fit
        quantized = model_folder.load_arrays(small / model_folder.WEIGHTS)
        model = replace(model_folder.load_model(small, config), quantized=quantized)
    tables = list(dataset.valid.tables())
    if dataset.holds_out:
        model = pruning.recalibrate(model, tables)
    else:
        model = pruning.without_confidence_thresholds(model)
        fit = replace(fit, validated_on=ValidatedOn.TRAIN)
    valid = model.predictions_on(tables).for_validation()
    return replace(fit, model=model, valid=valid, scores=fit.score(valid, model))


def _blend_with_partners(first: Fit, dataset: Dataset, events: Listener) -> Fit:
    """Fit the further members of a blend on the first member's split, and pool them all."""
    config = dataset.plan.config
    fits, names = [first], [config.template or "member 1"]
    for number, (member, _) in enumerate(config.partners, 2):
        names.append(member.template or f"member {number}")
        log.info("The model is a blend. Training its next member, %s.", names[-1])
        events(MemberStarted(names[-1], number))
        uses_unlabelled = choose_fitter(member).few_shot or member.training.teacher
        data = replace(config.data, unlabelled=config.data.unlabelled if uses_unlabelled else None)
        member = replace(member, data=data, targets=first.model.processor.targets)
        member = replace(member, has_findings=True)
        fits.append(fit_trial(as_trial(member, dataset.cache), events, split=first.split))
        log.info("  %s", fits[-1].describe_validation())
    fit = blend(fits, [1, *(partner.weight for partner in config.partners)], names)
    log.info("The blend: %s", fit.describe_validation())
    return fit
