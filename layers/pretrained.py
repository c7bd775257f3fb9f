"""Hugging Face models as layers. No code that comes with one is ever run."""

from itertools import takewhile
from pathlib import Path
from typing import Annotated, Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from learningmachine.data.featurizers.subwords import ONE_VECTOR, Output, Subwords
from learningmachine.data.text.subword_tokenizer import (
    NO_REMOTE_CODE,
    Description,
    fetch_config,
    fetching,
    sanitize_config,
)
from learningmachine.errors import UserError, counted, listed, quoted
from learningmachine.layers.adapters import add_adapters, drop_adapters
from learningmachine.layers.blocks import Dense, Drop
from learningmachine.layers.layer import Layer
from learningmachine.layers.specs import Axis, Spec, Text
from learningmachine.layers.value import Value
from learningmachine.options import Count, Name, Rate, Rule
from learningmachine.registry import LAYERS

ModelName = Annotated[Name, Rule(format="name-or-folder")]

_ATTENTION_DROPOUTS = {"attention_probs_dropout_prob", "attention_dropout", "attn_pdrop"}


def build(description: Description, kind: str) -> Any:
    """Build the model with random weights. `kind` names one of transformers' Auto classes."""
    with fetching(description["name"]) as transformers:
        config = transformers.AutoConfig.for_model(**sanitize_config(description["config"]))
        auto_class = getattr(transformers, kind)
        model = auto_class.from_config(config, dtype=torch.float32, **NO_REMOTE_CODE)
    for module in list(model.modules()):
        for name, child in module.named_children():
            if type(child) is nn.Dropout:
                setattr(module, name, Drop(child.p))  # several times as quick on a CPU
            elif type(child) is nn.Linear:
                child.__class__ = Dense
    return model.train()


def load_weights(
    part: nn.Module, model: str | Path, kind: str, find: Any, commit: str | None = None
) -> None:
    """Give `part` the published weights. `find` picks the same part out of a whole model."""
    with fetching(model) as transformers:
        settings = fetch_config(model, transformers, commit)
        whole, report = getattr(transformers, kind).from_pretrained(
            model,
            revision=commit,
            config=transformers.AutoConfig.for_model(**settings),
            dtype=torch.float32,
            use_safetensors=True,
            output_loading_info=True,
            **NO_REMOTE_CODE,
        )
    named = dict(whole.named_parameters(remove_duplicate=False))
    published = find(whole)
    used = set(published.parameters())
    if missing := sorted(key for key in report["missing_keys"] if named.get(key) in used):
        raise UserError(
            f"{quoted(str(model))} has no weights for {listed(missing, 3)}. Get it again."
        )
    part.load_state_dict(published.state_dict())


@LAYERS.register("Pretrained")
class Pretrained(Layer):
    """Read a text, or a pair jointly, with a Hugging Face encoder.

    Args:
        model: Its name on the hub, or its folder. The saved model needs neither.
        revision: The branch, tag or commit on the hub. The saved model records its commit.
        output: A vector for each word of the last text, from the mean of its pieces (`tokens`) or
            from its first (`first_pieces`); for each of all the `pieces`; or one vector, from
            their `mean` or the `first`, or as the model's `sentence`-transformers files say: by
            their pooling, prefixes, length and normalising. With null, what the targets need.
        prefix: Text to put before the first input, in place of the model's default prefix.
        freeze: Keep its weights as they are: all, or the embeddings and this many blocks.
        lora: Train only adapters of this rank (LoRA), which are merged into the saved weights.
        gradient_checkpointing: Keep only each block's input, and compute the rest again for the
            backward pass. That saves most of a batch's memory, and changes no result.
        window: The most pieces that it reads at once, if the model can. A longer text is read in
            overlapping windows. With null, 512, or for `sentence` the model's own length.
        truncate: Read only the first window. It needs an `output` of one vector.
        normalize: Scale each vector to length 1.
        apart: Read each text of a pair on its own, as a bi-encoder. It gives the difference, the
            product and the cosine of their vectors.
        attention_dropout: Overrides the model's attention dropout. On a CPU, 0 saves much time.
    """

    heavy = True

    def __init__(
        self,
        text: Text,
        other: Text | None = None,
        /,
        *,
        model: ModelName,
        revision: Name | None = None,
        output: Output | None = None,
        prefix: str | None = None,
        freeze: bool | Count = False,
        lora: Annotated[int, Rule(minimum=1, maximum=1024)] | None = None,
        gradient_checkpointing: bool = False,
        window: Annotated[int, Rule(minimum=8)] | None = None,
        truncate: bool = False,
        normalize: bool = False,
        apart: bool = False,
        attention_dropout: Rate | None = None,
    ) -> None:
        if lora and freeze is not False:
            raise UserError("`lora` freezes the model's own weights already. Remove `freeze`.")
        subwords: Subwords = text.featurizer
        settings = dict(subwords.state["config"])
        settings |= dict.fromkeys(settings.keys() & {"use_cache"}, False)  # it never generates
        if attention_dropout is not None:
            settings |= dict.fromkeys(settings.keys() & _ATTENTION_DROPOUTS, attention_dropout)
        transformer = _encoder_of(build(subwords.state | {"config": settings}, "AutoModel"))
        axes: dict[str, tuple[Axis, ...]] = dict.fromkeys(ONE_VECTOR, ())
        axes["pieces"] = (Axis(f"the pieces of {text.name}"),)
        super().__init__(Spec.over(axes.get(subwords.output, (other or text).axes), subwords.size))
        self._normalize, self._apart = normalize or subwords.sentence.get("normalize"), apart
        self._features, self._normalize_again = subwords.sentence.get("features"), normalize
        self.transformer, self._model, self.constant = transformer, model, freeze is True
        self._attention_kernel = transformer.config._attn_implementation
        transformer.get_input_embeddings().only_looked_up = True
        self._commit, self._lora_rank = subwords.state.get("commit"), lora
        self._uses_checkpointing = gradient_checkpointing and not self.constant
        if self._uses_checkpointing and not transformer.supports_gradient_checkpointing:
            raise UserError("this kind of model has no `gradient_checkpointing`. Remove that key.")
        if self.constant or lora:
            transformer.requires_grad_(False)
        elif freeze is not False:
            for parameter in self._lower_parameters(freeze):
                parameter.requires_grad_(False)
        self._drop_adapters_hook = transformer.register_load_state_dict_pre_hook(drop_adapters)
        self.train()

    def initialize(self) -> None:
        load_weights(self.transformer, self._model, "AutoModel", _encoder_of, self._commit)

    def prepare_to_train(self) -> None:
        if self._lora_rank:
            self._drop_adapters_hook.remove()
            add_adapters(self.transformer, self._lora_rank)
        if self._uses_checkpointing:
            self.transformer.gradient_checkpointing_enable({"use_reentrant": False})

    def train(self, mode: bool = True) -> Self:
        return super().train(mode and not self.constant)

    def forward(
        self,
        ids: Tensor,
        types: Tensor,
        attended: Tensor,
        sources: Tensor,
        slots: Tensor,
        shares: Tensor,
        mask: Tensor,
    ) -> Value:
        # On a CPU, the fused kernel's backward pass is several times slower than plain products.
        config, use_eager = self.transformer.config, self.training and ids.is_cpu
        config._attn_implementation = "eager" if use_eager else self._attention_kernel
        type_ids = {"token_type_ids": types} if getattr(config, "type_vocab_size", 0) > 1 else {}
        states = self.transformer(input_ids=ids, attention_mask=attended, **type_ids)[0]
        parts = states.flatten(0, 1).index_select(0, sources) * shares.reshape(-1, 1)
        sums = parts.new_zeros(mask.shape[0] * mask.shape[1] + 1, parts.shape[1])
        sums = sums.scatter_add(0, slots.reshape(-1, 1).expand_as(parts), parts)[:-1]
        if self._normalize:
            sums = functional.normalize(sums, dim=1)
        if self._features:  # sentence-transformers cuts a vector after it has normalised it
            sums = sums[:, : self._features]
            sums = functional.normalize(sums, dim=1) if self._normalize_again else sums
        if self._apart:
            first, second = sums.view(*mask.shape, -1).unbind(1)
            cosine = functional.cosine_similarity(first, second)[:, None]
            return Value(torch.cat([(first - second).abs(), first * second, cosine], 1))
        return Value(sums.view(*mask.shape, -1), mask) if self.output.axes else Value(sums)

    def _lower_parameters(self, blocks: int) -> list[nn.Parameter]:
        """Return the parameters of the embeddings and of the first `blocks` blocks."""
        count = self.transformer.config.num_hidden_layers
        stacks = (m for m in self.transformer.modules() if isinstance(m, nn.ModuleList))
        stack: Any = next((modules for modules in stacks if len(modules) == count), [])
        if blocks > len(stack):
            raise UserError(
                f"`freeze` is {blocks}, but this model has {counted(len(stack), 'block')} of its"
                " own. Write a lower number, or true."
            )
        later = {parameter for block in stack[blocks:] for parameter in block.parameters()}
        return list(takewhile(lambda p: p not in later, self.transformer.parameters()))


def _encoder_of(model: Any) -> Any:
    """Return a model's encoder, without any decoder or pooler."""
    if model.config.is_encoder_decoder:
        return model.get_encoder()
    if hasattr(model, "pooler"):
        model.pooler = None  # nothing reads it, and many models come without its weights
    return model
