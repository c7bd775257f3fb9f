"""The candidates of `model_zoo/portfolio.yaml` that suit a task and this machine."""

import importlib.util
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from learningmachine import model_zoo
from learningmachine.config.blends import as_blend_item
from learningmachine.config.config import Config
from learningmachine.config.document import document_from, read_document
from learningmachine.config.loader import variant_of
from learningmachine.config.templates import matching_rules


class Skipped(Exception):  # noqa: N818
    """Raised with the reason why a candidate is not tried."""


@dataclass(frozen=True)
class Candidate:
    """An entry of `portfolio.yaml`, whose opening comment explains the fields."""

    name: str
    member: dict[str, Any]
    """Its model, as an item of `blend` that is spelt out."""
    own: str | None = None
    share: float = 1
    seconds: float = float("inf")
    at_least_seconds: float = 0
    megaflops: float = 0
    seconds_to_load: float = 3
    least: int = 0
    taught: bool = False

    @property
    def encoders(self) -> list[str]:
        """The names of the candidate's encoders that come from the hub."""
        models = (entry.get("model") for entry in self.member["architecture"])
        return [model for model in models if isinstance(model, str)]

    @property
    def sentence_encoders(self) -> list[str]:
        """The names of the encoders whose sentence-transformers files are needed."""
        return [e["model"] for e in self.member["architecture"] if e.get("output") == "sentence"]

    def seconds_of(self, left: float) -> float:
        """Return the candidate's share of the seconds that are left."""
        return min(left, self.seconds, max(self.share * left, self.at_least_seconds))


def config_of(task: Config, member: dict[str, Any], changes: Sequence[str] = ()) -> Config:
    """Return the whole config of a member, with changes spelt as for `--set`."""
    config = variant_of(task, document_from(member, model_zoo.PORTFOLIO.name), changes)
    # Where the search has found no group column, a candidate need not look for one again.
    return replace(config, data=replace(config.data, group_by=task.data.group_by))


def candidates(task: Config, facts: set[str], has_gpu: Callable[[], bool]) -> Iterator[Candidate]:
    """Yield the candidates that apply. Each is made in its turn, so the first waits for none."""
    names = set()
    for entry in read_document(model_zoo.PORTFOLIO).value:
        on_gpu = "gpu" in entry.get("when", []) and task.auto and task.auto.pretrained
        if not matching_rules([entry], facts | ({"gpu"} if on_gpu and has_gpu() else set())):
            continue
        keys = {k: v for k, v in entry.items() if k in Candidate.__annotations__ and k != "name"}
        for config in _models(task, entry):
            member, name = as_blend_item(config, 1), entry.get("name", config.name)
            for layer in member["architecture"]:
                if "encoder" in entry and layer.get("layer") == "Pretrained":
                    layer |= entry["encoder"]
            if name not in names:
                names.add(name)
                yield Candidate(name, member, **keys)


def configured_members(task: Config) -> list[tuple[Config, float]]:
    """Return the members and weights of the config's model without `auto`, uniquely named."""
    members, names = [], set()
    for number, (member, weight) in enumerate([(task, 1.0), *task.partners], 1):
        renamed = replace(member, template=f"{member.name}_{number}")
        members.append((renamed if member.name in names else member, weight))
        names.add(member.name)
    return members


def _models(task: Config, entry: dict[str, Any]) -> list[Config]:
    """Return the configs that an entry of the portfolio stands for."""
    if "model" in entry:
        return [config_of(task, entry["model"])]
    linear = entry["own"] == "linear"
    return [
        member for member, _ in configured_members(task) if bool(member.training.solver) == linear
    ]


def has_transformers() -> bool:
    """Return whether the `transformers` extra is installed."""
    return bool(importlib.util.find_spec("transformers"))
