"""The commands `train`, `distill` and `tune`."""

import shlex
import sys
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

from learningmachine.api import distillation, training
from learningmachine.config.document import as_overrides
from learningmachine.console import warnings_noted
from learningmachine.errors import UserError
from learningmachine.files import to_json
from learningmachine.fitters.gradient.distributed import torchrun_rank
from learningmachine.reports import summary
from learningmachine.reports.number_format import number
from learningmachine.storage.run_folder import FOLDS, RunFolder

_WARNINGS_SHOWN = 5


def train(args: Namespace) -> None:
    """Train, and print the final scores."""
    if bool(args.target) != bool(args.data):
        raise UserError(
            "--data and --target go together, in place of --conf. Pass both or neither."
        )
    if args.problem and args.conf:
        raise UserError("--problem goes with --data. A config names its own problem.")
    options = _pick(args, "force", "resume", "devices", "folds", "began")
    with warnings_noted() as warnings:
        if args.data:
            options |= _pick(args, "problem", "overrides", "output")
            output, outcome = training.train_on_table(args.data, args.target, **options)
        else:
            output = args.output or args.config.output
            outcome = training.train(replace(args.config, output=output), **options)
    if torchrun_rank():  # of the processes of torchrun, only the first speaks
        return
    if sys.stdout.isatty():
        _print_summary(output, outcome.metrics, list(dict.fromkeys(text for _, text in warnings)))
    else:
        print(to_json(outcome.metrics, indent=2))


def _print_summary(output: Path, scores: dict[str, Any], warnings: list[str]) -> None:
    """Print the score of a run or a cross-validation, its last warnings, and what to do next."""
    if "folds" in scores:
        name = next(iter(scores["mean"]))
        mean, spread = (number(scores[key][name]) for key in ("mean", "std"))
        print(f"\nOver {len(scores['folds'])} folds, its {name} is {mean} ± {spread}.")
        next_step = f"All scores are in {output / FOLDS}. To train on all rows, leave --folds out."
    else:
        print("", *summary.verdict(RunFolder(output).results()), sep="\n")
        model = shlex.quote(str(output))
        next_step = f"Next: learningmachine predict --model {model} --data FILE --out FILE"
    for text in warnings[-_WARNINGS_SHOWN:]:
        print(f"warning: {text}")
    if earlier := warnings[:-_WARNINGS_SHOWN]:
        print(f"The log above has {len(earlier)} more.")
    print(next_step)


def distill(args: Namespace) -> None:
    """Train the student, and print its score, size and speed beside the teacher's."""
    options = _pick(args, "unlabelled", "output", "force", "resume", "devices")
    if result := distillation.distill(args.conf, args.teacher, args.overrides, **options):
        print(f"{'':9}{result.scored_by}  {'MB':>7}  rows/s")
        for role, (score, megabytes, speed) in result.models.items():
            print(f"{role:9}{score:{len(result.scored_by)}.4f}  {megabytes:7.1f}  {speed:6.0f}")


def tune(args: Namespace) -> None:
    """Search for a config's best settings, and print what was found."""
    keys = {"tune.trials": args.trials, "tune.seconds": args.seconds, "output": args.output}
    result = training.tune(args.conf, args.overrides + as_overrides(keys), force=args.force)
    print(to_json(result, indent=2))


def _pick(args: Namespace, *names: str) -> dict[str, Any]:
    """Return some flags' values as keyword arguments."""
    return {name: getattr(args, name) for name in names}
