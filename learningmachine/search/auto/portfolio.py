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
    frozen_megaflops: float = 0
    trained_megaflops: float = 0
    megabytes: float = 0
    least: int = 0
    epochs: float = 1
    after: str | None = None
    taught: bool = False

    @property
    def has_costs(self) -> bool:
        """Whether the portfolio says what its encoder costs. It cannot for the config's models."""
        return bool(self.frozen_megaflops or self.trained_megaflops)

    @property
    def is_tuned(self) -> bool:
        """Whether some blocks of its encoder learn."""
        return any(entry.get("freeze") is not True for entry in self._encoder_layers)

    @property
    def is_frozen(self) -> bool:
        """Whether it has an encoder that reads each row just once."""
        return bool(self._encoder_layers) and not self.is_tuned

    @property
    def _encoder_layers(self) -> list[dict[str, Any]]:
        return [
            entry for entry in self.member["architecture"] if entry.get("layer") == "Pretrained"
        ]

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
        return min(left, self.seconds, self.share * left)


def config_of(task: Config, member: dict[str, Any], changes: Sequence[str] = ()) -> Config:
    """Return the whole config of a member, with changes spelt as for `--set`."""
    config = variant_of(task, document_from(member, model_zoo.PORTFOLIO.name), changes)
    # Where the search has found no group column, a candidate need not look for one again.
    return replace(config, data=replace(config.data, group_by=task.data.group_by))


def candidates(task: Config, facts: set[str], has_gpu: Callable[[], bool]) -> Iterator[Candidate]:
    """Yield the candidates that apply, in the portfolio's order. Each is made in its turn."""
    entries, names = read_document(model_zoo.PORTFOLIO).value, set()
    for entry in entries:
        on_gpu = "gpu" in entry.get("when", []) and task.auto and task.auto.pretrained
        applies = matching_rules([entry], facts | ({"gpu"} if on_gpu and has_gpu() else set()))
        if not applies or entry.get("name") in names:
            continue
        keys = {k: v for k, v in entry.items() if k in Candidate.__annotations__ and k != "name"}
        after, dropped = entry.get("after"), entry.get("without", [])
        bases = (e for e in matching_rules(entries, facts) if after and e.get("name") == after)
        for config in _models(task, entry):
            member, name = as_blend_item(config, 1), entry.get("name", config.name)
            member["architecture"] = [
                _changed(layer, entry.get("encoder", {}), dropped)
                for layer in member["architecture"]
                if layer.get("id") not in dropped
            ]
            if base := next(bases, None):  # or else the cache would hold other pieces
                member["inputs"] = as_blend_item(_models(task, base)[0], 1)["inputs"]
            if name not in names:
                names.add(name)
                yield Candidate(name, member, **keys)


def _changed(layer: dict[str, Any], encoder: dict[str, Any], dropped: list[str]) -> dict[str, Any]:
    """Return a layer with an entry's `encoder` options, and without the `dropped` inputs."""
    if isinstance(layer.get("input"), list):
        layer = layer | {"input": [name for name in layer["input"] if name not in dropped]}
    return layer | encoder if layer.get("layer") == "Pretrained" else layer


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
