"""The reference of keys and layers, in Markdown, from their signatures and docstrings."""

import inspect
import json
from collections.abc import Callable
from typing import Any

from learningmachine.config import sections, training_section
from learningmachine.config.validation import describe
from learningmachine.layers.specs import InputSignature
from learningmachine.options import schema_of, signature_in, signature_of, summary_of
from learningmachine.problems.metrics.metric import metrics_for_kind
from learningmachine.registry import LAYERS, LOSSES, METRICS, OPTIMIZERS, PROBLEMS, SCHEDULERS

_SECTIONS = {
    "Top level": sections.ConfigFile,
    "`data`": sections.DataSection,
    "`inputs.NAME`": sections.InputSection,
    "`targets.NAME`": sections.TargetSection,
    "`architecture` items": sections.LayerEntry,
    "`training`": training_section.TrainingSection,
    "`training.groups` items": training_section.Group,
    "`training.penalties` items": training_section.Penalty,
    "`training.momentum_schedule`": training_section.MomentumSchedule,
    "`training.teacher`": training_section.TeacherSection,
    "`training.checkpoints`": training_section.CheckpointsSection,
    "`training.solver`": training_section.SolverSection,
    "`blend` items": sections.MemberSection,
    "`llm`": sections.LLMSection,
    "`auto`": sections.AutoSection,
    "`tune`": sections.TuneSection,
    "`tune.space` ranges": sections.Range,
}


def layer_reference(name: str) -> str:
    """Return one layer's reference: what it does, what it reads, and its options."""
    signature = InputSignature.of(signature_in(LAYERS, name))
    inputs = [" or ".join(kind.noun for kind in kinds) for kinds in signature.kinds]
    for position in range(signature.required, len(inputs)):
        how = "any more of" if signature.last_repeats else "optionally"
        inputs[position] = f"{how} {inputs[position]}"
    return _entry(name, LAYERS[name], f"Reads {'; '.join(inputs)}.")


def layers_page() -> str:
    """Return the text of docs/reference/layers.md."""
    losses = [_entry(name, loss) for name, loss in LOSSES.items()]
    return _page("Layers", *map(layer_reference, LAYERS), "# Losses", *losses)


def keys_page() -> str:
    """Return the text of docs/reference/keys.md."""
    problems = [_entry(f"`problem: {name}`", problem) for name, problem in PROBLEMS.items()]
    kinds = dict.fromkeys(key.partition("/")[0] for key in METRICS)
    metrics = [f"- **{kind}**: `{'`, `'.join(metrics_for_kind(kind))}`" for kind in kinds]
    entries = [_entry(title, section) for title, section in _SECTIONS.items()]
    entries += [
        _entry(f"`scheduler: {{name: {name}}}`", build)
        for name, build in SCHEDULERS.items()
        if inspect.isfunction(build) and build.__doc__  # torch documents its own
    ]
    return _page("Config keys", *entries, *problems, "## Metrics", "\n".join(metrics))


def _page(title: str, *parts: str) -> str:
    note = "`make reference` writes this page from the code."
    return "\n\n".join([f"# {title}", note, *parts]) + "\n"


def _entry(title: str, component: Callable[..., Any], *notes: str) -> str:
    """Return a component's section of a page: its title, summary, notes and table of options."""
    rows = [
        f"| `{name}` | {describe(rule).replace(' | ', ', ')} | {_default_cell(rule)} |"
        f" {rule.get('description', '')} |"
        for name, rule in schema_of(component)["properties"].items()
    ]
    table = "\n".join(["| Key | Takes | Default | Meaning |", "|---|---|---|---|", *rows])
    return "\n\n".join([f"## {title}", summary_of(component), *notes, *([table] if rows else [])])


def _default_cell(rule: dict[str, Any]) -> str:
    return "" if rule.get("default") in (None, "") else f"`{json.dumps(rule['default'])}`"


def signatures() -> str:
    """Return the text of signatures.json, with a line for each registry entry."""
    kinds = []
    for registry in (LOSSES, LAYERS, PROBLEMS, OPTIMIZERS, SCHEDULERS):
        entries = ",\n".join(
            f"{json.dumps(name)}: {json.dumps(signature_of(registry[name]))}" for name in registry
        )
        modules = json.dumps(registry.checksums)
        kinds.append(f'"{registry.kind}": {{"modules": {modules}, "entries": {{\n{entries}\n}}}}')
    return "{\n" + ",\n".join(kinds) + "\n}\n"


PAGES = {"keys.md": keys_page, "layers.md": layers_page}
