"""The layer that reads a text with a pretrained encoder."""

from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import Annotated, Any, Literal, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from learningmachine.data.featurizers.subwords import ONE_VECTOR, Output, Subwords
from learningmachine.data.text.subword_tokenizer import block_count_of
from learningmachine.encoders.activations import ActivationBudget
from learningmachine.encoders.blocks import Blocks
from learningmachine.encoders.precision import Precision
from learningmachine.encoders.published import published_weights
from learningmachine.encoders.torch_models import build_encoder, run_encoder
from learningmachine.errors import UserError, counted
from learningmachine.layers.adapters import add_adapters, drop_adapters
from learningmachine.layers.layer import Layer
from learningmachine.layers.specs import Axis, Spec, Text
from learningmachine.layers.value import Value
from learningmachine.options import Name, Rate, Rule
from learningmachine.registry import LAYERS

ModelName = Annotated[Name, Rule(format="name-or-folder")]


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
        blocks: Read these blocks side by side, in place of the last. They count from 1, or back
            from -1, down to the first at most. A BERT or RoBERTa leaves out the blocks above them.
        freeze: Keep its weights as they are: all, or the embeddings and this many blocks. With -2,
            only the top two blocks learn.
        precision: The numbers that the frozen blocks compute in. `auto` takes the fastest for this
            machine, and the saved model keeps to that choice.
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
        blocks: Annotated[list[int], Rule(minItems=1)] | None = None,
        freeze: bool | int = False,
        precision: Precision | Literal["auto"] = "float32",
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
        self._description = subwords.state
        self._blocks = Blocks.of(subwords.state, blocks, freeze)
        transformer = build_encoder(subwords.state, self._blocks.depth, attention_dropout)
        axes: dict[str, tuple[Axis, ...]] = dict.fromkeys(ONE_VECTOR, ())
        axes["pieces"] = (Axis(f"the pieces of {text.name}"),)
        super().__init__(Spec.over(axes.get(subwords.output, (other or text).axes), subwords.size))
        self._normalize, self._apart = normalize or subwords.sentence.get("normalize"), apart
        self._features, self._normalize_again = subwords.sentence.get("features"), normalize
        self.transformer, self._model, self.constant = transformer, model, freeze is True
        self._budget = ActivationBudget.of(
            subwords.state, self._blocks.depth - self._blocks.precomputed
        )
        transformer.get_input_embeddings().only_looked_up = True
        self._lora_rank = lora
        self._uses_checkpointing = gradient_checkpointing and not self.constant
        if self._uses_checkpointing and not transformer.supports_gradient_checkpointing:
            raise UserError("this kind of model has no `gradient_checkpointing`. Remove that key.")
        if self.constant or lora:
            transformer.requires_grad_(False)
        elif self._blocks.frozen is not None:
            for parameter in self._lower_parameters(self._blocks.frozen):
                parameter.requires_grad_(False)
        self._drop_adapters_hook = transformer.register_load_state_dict_pre_hook(drop_adapters)
        self.train()

    def initialize(self) -> None:
        weights = published_weights(self._model, self._description, self._blocks.depth)
        self.transformer.load_state_dict({n: torch.from_numpy(a) for n, a in weights.items()})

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
        lower: Tensor | None = None,
        states: Tensor | None = None,
    ) -> Value:
        """`lower` and `states` are what a `FrozenLayer` has computed of the encoder's work."""
        if states is None:
            inputs = [attended, ids, types] if lower is None else [attended, lower]
            run: Callable[..., Tensor] = self._encode if lower is None else self._encode_above
            is_learning = self.training and not self._uses_checkpointing
            states = self._budget.run(run, *inputs) if is_learning else run(*inputs)
        parts = states.flatten(0, 1).index_select(0, sources) * shares.reshape(-1, 1)
        sums = parts.new_zeros(mask.shape[0] * mask.shape[1] + 1, parts.shape[1])
        sums = sums.scatter_add(0, slots.reshape(-1, 1).expand_as(parts), parts)[:-1]
        sums = sums.view(sums.shape[0], len(self._blocks.read), -1)
        if self._normalize:
            sums = functional.normalize(sums, dim=2)
        if self._features:  # sentence-transformers cuts a vector after it has normalised it
            sums = sums[:, :, : self._features]
            sums = functional.normalize(sums, dim=2) if self._normalize_again else sums
        sums = sums.flatten(1)
        if self._apart:
            first, second = sums.view(*mask.shape, -1).unbind(1)
            cosine = functional.cosine_similarity(first, second)[:, None]
            return Value(torch.cat([(first - second).abs(), first * second, cosine], 1))
        return Value(sums.view(*mask.shape, -1), mask) if self.output.axes else Value(sums)

    def _encode(self, attended: Tensor, ids: Tensor, types: Tensor) -> Tensor:
        return _side_by_side(run_encoder(self.transformer, ids, types, attended, self._blocks.read))

    def _encode_above(self, attended: Tensor, lower: Tensor) -> Tensor:
        blocks = self._blocks
        return _side_by_side(
            self.transformer.above(blocks.precomputed, lower, attended, blocks.read)
        )

    def _lower_parameters(self, blocks: int) -> list[nn.Parameter]:
        """Return the parameters of the embeddings and of the first `blocks` blocks."""
        counts = (self._blocks.depth, block_count_of(self._description))
        stacks = (m for m in self.transformer.modules() if isinstance(m, nn.ModuleList))
        stack: Any = next((modules for modules in stacks if len(modules) in counts), [])
        if blocks > len(stack):
            raise UserError(
                f"`freeze` is {blocks}, but this model has {counted(len(stack), 'block')} of its"
                " own. Write a lower number, or true."
            )
        later = {parameter for block in stack[blocks:] for parameter in block.parameters()}
        return list(takewhile(lambda p: p not in later, self.transformer.parameters()))


def _side_by_side(outputs: Sequence[Tensor]) -> Tensor:
    return outputs[0] if len(outputs) == 1 else torch.cat(list(outputs), 2)
