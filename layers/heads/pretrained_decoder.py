"""The decoder of a pretrained encoder-decoder."""

import inspect
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from learningmachine.data.text.subword_tokenizer import block_count_of
from learningmachine.data.text.vocabulary import RESERVED
from learningmachine.encoders.activations import ActivationBudget
from learningmachine.encoders.torch_models import build, published_part
from learningmachine.errors import UserError, quoted
from learningmachine.layers.attention import IMPOSSIBLE
from learningmachine.layers.heads.head import GenerativeHead, Tensors
from learningmachine.layers.pretrained import ModelName
from learningmachine.layers.specs import Seq
from learningmachine.layers.value import Value
from learningmachine.options import Name, Rate
from learningmachine.problems.beam_search import EDGE, mark_initial_state
from learningmachine.problems.seq2seq import Seq2Seq
from learningmachine.registry import LAYERS

_AUTO_CLASS = "AutoModelForSeq2SeqLM"
_CACHE_KEYS = ("own_keys", "own_values", "memory_keys", "memory_values")


@LAYERS.register("PretrainedDecoder")
class PretrainedDecoder(GenerativeHead):
    """Write a text in subword pieces, with the decoder of a model such as T5 or BART.

    Give it the `pieces` of a Pretrained layer of the same model.

    Args:
        model: The model's name on the hub, or its folder. The saved model needs neither.
        revision: The branch, tag or commit on the hub.
        label_smoothing: The share of each gold piece's probability that is spread over all pieces.
    """

    def __init__(
        self,
        problem: Seq2Seq,
        x: Seq,
        /,
        *,
        model: ModelName,
        revision: Name | None = None,
        label_smoothing: Rate = 0.0,
    ) -> None:
        super().__init__()
        if not problem.pretrained["config"].get("is_encoder_decoder"):
            raise UserError(
                f"{quoted(str(model))} has no decoder. Choose a model such as google-t5/t5-small,"
                " or end the architecture with `{layer: Decoder}`, which is trained from scratch."
            )
        if problem.alignments:
            raise UserError("it cannot follow `alignments`. Remove them, or use Decoder.")
        self.transformer = _remove_encoder(build(problem.pretrained, _AUTO_CLASS))
        config = self.transformer.config
        if x.width != config.hidden_size:
            raise UserError(
                f"it needs {config.hidden_size} features per token, but is given {x.width}."
                " Use the same model for the encoder."
            )
        self._start, self._end = config.decoder_start_token_id, config.eos_token_id
        self._model, self._label_smoothing = model, label_smoothing
        self._budget = ActivationBudget.of(problem.pretrained, block_count_of(problem.pretrained))
        self._vocabulary = config.vocab_size
        self._commit = problem.pretrained.get("commit")
        parameters = inspect.signature(self.transformer.forward).parameters
        self._cache_keyword = "cache" if "cache" in parameters else "past_key_values"

    def initialize(self) -> None:
        published = published_part(self._model, _AUTO_CLASS, _remove_encoder, self._commit)
        self.transformer.load_state_dict(published.state_dict())

    def forward(self, x: Value, source: Tensor) -> Tensors:
        mask = functional.pad(x.mask[:, 1:], (1, 0), value=True)  # an empty text is one of zeros
        return mark_initial_state({"memory": x.filled(), "mask": mask, "source": source})

    def step(self, state: Tensors) -> Tensors:
        from transformers import DynamicCache, EncoderDecoderCache

        stored = [state[key].unbind(1) for key in _CACHE_KEYS if key in state]
        halves = (zip(*stored[:2], strict=True), zip(*stored[2:], strict=True))
        cache = EncoderDecoderCache(*(DynamicCache(list(half)) for half in halves))
        scores = self._decode(
            state["token"][:, None], state, use_cache=True, **{self._cache_keyword: cache}
        )
        caches = {"own": cache.self_attention_cache}
        if not stored:  # the cross-attention cache never changes after the first step
            caches["memory"] = cache.cross_attention_cache
        updates = {
            f"{name}_{part}": torch.stack([layer[index] for layer in layers], 1)
            for name, layers in caches.items()
            for index, part in enumerate(("keys", "values"))
        }
        scores = scores[:, 0]
        shifted = functional.pad(scores, (RESERVED, 0), value=IMPOSSIBLE)
        shifted[:, EDGE], shifted[:, RESERVED + self._end] = scores[:, self._end], IMPOSSIBLE
        return updates | {"log_probabilities": shifted}

    def score_gold(
        self, tokens: Tensor, gold: Tensor, state: Tensors, labels: Tensors
    ) -> tuple[Tensor, Tensor, Tensor]:
        arguments = tokens, state["memory"], state["mask"], gold
        if not self.training:
            return self._score(*arguments)
        groups = self._budget.run_decoder(self._score, self._vocabulary, *arguments)
        losses, gold_scores, guesses = map(torch.cat, zip(*groups, strict=True))
        return losses, gold_scores, guesses

    def _score(
        self, tokens: Tensor, memory: Tensor, mask: Tensor, gold: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        scores = self._decode(tokens, {"memory": memory, "mask": mask}, use_cache=False)
        gold_scores = scores.gather(2, _to_model_ids(gold, self._end)[..., None])[..., 0]
        losses = -gold_scores
        if self._label_smoothing:
            losses = losses.lerp(-scores.mean(2), self._label_smoothing)
        guesses = scores.argmax(2)
        return losses, gold_scores, torch.where(guesses == self._end, EDGE, guesses + RESERVED)

    def _decode(self, tokens: Tensor, state: Tensors, **caching: Any) -> Tensor:
        """Run the decoder, and return log-probabilities over the pretrained model's ids."""
        return self.transformer(
            encoder_outputs=(state["memory"],),
            attention_mask=state["mask"],
            decoder_input_ids=_to_model_ids(tokens, self._start),
            **caching,
        ).logits.log_softmax(2)


def _to_model_ids(ids: Tensor, edge: int) -> Tensor:
    """Convert ids to the pretrained model's ids. A reserved id becomes `edge`."""
    return torch.where(ids < RESERVED, edge, ids - RESERVED)


def _remove_encoder(model: Any) -> Any:
    encoder = model.get_encoder()
    for module in list(model.modules()):
        for name in [name for name, child in module.named_children() if child is encoder]:
            setattr(module, name, None)
    return model
