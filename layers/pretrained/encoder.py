"""A pretrained encoder."""

from itertools import takewhile
from typing import Annotated, Any, Self

from torch import Tensor, nn

from learningmachine.data.views.subwords import Output, Subwords
from learningmachine.errors import UserError, counted
from learningmachine.layers.layer import Layer
from learningmachine.layers.pretrained import hub
from learningmachine.layers.pretrained.hub import ModelName
from learningmachine.layers.specs import Axis, Spec, Text
from learningmachine.layers.value import Value
from learningmachine.options import Count, Rate, Rule
from learningmachine.registry import LAYERS

_ATTENTION_DROPOUTS = {"attention_probs_dropout_prob", "attention_dropout", "attn_pdrop"}


@LAYERS.register("Pretrained")
class Pretrained(Layer):
    """Read a text, or a pair jointly, with a Hugging Face encoder.

    Args:
        model: Its name on the hub, or its folder. The saved model needs neither.
        output: A vector for each word of the last text, from the mean of its pieces (`tokens`) or
            from its first (`first_pieces`); for each of all the `pieces`; or one vector, from
            their `mean` or the `first`. With null, what the targets need.
        freeze: Keep its weights as they are: all, or the embeddings and so many blocks.
        window: The most pieces that it reads at once, if the model can. A longer text is read in
            overlapping windows.
        attention_dropout: In place of the model's own. On a CPU, 0 saves much time.
    """

    heavy = True

    def __init__(
        self,
        text: Text,
        other: Text | None = None,
        /,
        *,
        model: ModelName,
        output: Output | None = None,
        freeze: bool | Count = False,
        window: Annotated[int, Rule(minimum=8)] = 512,
        attention_dropout: Rate | None = None,
    ) -> None:
        view = text.request(Subwords(hub.short_name(model), output or "tokens", window))
        if not view.state:
            view.restore(hub.describe(model))
        settings = dict(view.state["config"])
        if attention_dropout is not None:
            settings |= dict.fromkeys(settings.keys() & _ATTENTION_DROPOUTS, attention_dropout)
        transformer = _encoder_of(hub.build(view.state | {"config": settings}, "AutoModel"))
        axes = {"mean": (), "first": (), "pieces": (Axis(f"the pieces of {text.name}"),)}
        width = transformer.config.hidden_size
        super().__init__(Spec.over(axes.get(view.output, (other or text).axes), width))
        self.transformer, self._model, self.constant = transformer, model, freeze is True
        self._kernel = transformer.config._attn_implementation
        transformer.get_input_embeddings().only_looked_up = True
        if freeze is not False:
            for parameter in transformer.parameters() if self.constant else self._below(freeze):
                parameter.requires_grad_(False)
        self.train()

    def initialize(self) -> None:
        hub.load_weights(self.transformer, self._model, "AutoModel", _encoder_of)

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
        plain = self.training and ids.is_cpu
        self.transformer.config._attn_implementation = "eager" if plain else self._kernel
        typed = getattr(self.transformer.config, "type_vocab_size", 0) > 1
        states = self.transformer(
            input_ids=ids, attention_mask=attended, **({"token_type_ids": types} if typed else {})
        )[0]
        parts = states.flatten(0, 1).index_select(0, sources) * shares.reshape(-1, 1)
        sums = parts.new_zeros(mask.shape[0] * mask.shape[1] + 1, self.output.width)
        sums = sums.scatter_add(0, slots.reshape(-1, 1).expand_as(parts), parts)[:-1]
        return Value(sums.view(*mask.shape, -1), mask) if self.output.axes else Value(sums)

    def _below(self, blocks: int) -> list[nn.Parameter]:
        """The embeddings' parameters, and those of the first blocks."""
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
    if model.config.is_encoder_decoder:
        return model.get_encoder()
    if hasattr(model, "pooler"):
        model.pooler = None  # nothing reads it, and many models come without its weights
    return model
