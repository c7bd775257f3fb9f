"""Sequence to sequence: a generated sequence of tokens for each row."""

import functools
import importlib.util
import logging
import re
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np

from learningmachine import limits
from learningmachine.config.sections import Cutter, Tokenizer
from learningmachine.data.arrays import Array, Arrays, Columns, Ragged
from learningmachine.data.rows import Rows, Windows
from learningmachine.data.tables.cells import as_answer
from learningmachine.data.text.rare_words import FEWEST_TEXTS, WordCounter, text_marks
from learningmachine.data.text.subword_tokenizer import (
    Description,
    HasPretrainedTokenizer,
    SubwordTokenizer,
    describe,
)
from learningmachine.data.text.tokenizers import normalize, tokenize
from learningmachine.data.text.tokens import Tokens
from learningmachine.data.text.vocabulary import RESERVED, UNKNOWN, Vocabulary, commonest
from learningmachine.errors import UserError, counted, quoted
from learningmachine.options import Name, NonNegativeFloat, PositiveInt, Rule
from learningmachine.problems.beam_search import EDGE, beam_search, initial_state_in
from learningmachine.problems.capabilities import Checked, Generative, Reported, Step
from learningmachine.problems.labels import rounded
from learningmachine.problems.problem import Outcome, PredictOptions, Target
from learningmachine.registry import PROBLEMS

log = logging.getLogger(__name__)

Sequences = list[list[str]]

_LINK = re.compile(r"([0-9]{1,9})-([0-9]{1,9})")


class Generated(NamedTuple):
    """Each row's generated tokens, their log-probability, and that of the gold tokens or NaN."""

    sequences: Sequences
    scores: Array
    gold_scores: Array


@PROBLEMS.register("seq2seq")
class Seq2Seq(Checked, Generative, Reported, HasPretrainedTokenizer):
    """Write a sequence of words or characters for each row.

    Args:
        input: The source: the text that can be copied from. By default, the first.
        tokenizer: How the target is cut into tokens.
        lowercase: Lower-case the target.
        min_count: Tokens seen fewer times than this in train can only be copied.
        keep_rare_words: Let the model write words that under five different rows have, and not
            only copy them. Anyone who has the model can then read those words.
        max_vocab: Keep only this many of the commonest tokens.
        max_output_length: The most tokens to write. By default, the length of the source plus
            that of the longest target in train.
        beam_size: The sequences that the search keeps. With 1 it is greedy.
        length_penalty: Sequences compete by log-probability over length to this power.
        alignments: A column that links source and target tokens, as in `0-0 2-1`, to guide the
            decoder's attention. Positions count from 0, and the source's comes first.
    """

    kind = "seq2seq"
    default_head = "Decoder"
    predict_options = ("beam_size",)
    tokenised = True

    def __init__(
        self,
        target: Target,
        /,
        *,
        input: Name | None = None,
        tokenizer: Tokenizer = "whitespace",
        lowercase: bool = False,
        min_count: PositiveInt = 1,
        keep_rare_words: bool = False,
        max_vocab: PositiveInt = 20_000,
        max_output_length: PositiveInt | None = None,
        beam_size: Annotated[PositiveInt, Rule(maximum=limits.BEAM)] = 1,
        length_penalty: Annotated[NonNegativeFloat, Rule(maximum=5)] = 0.0,
        alignments: Name | None = None,
    ) -> None:
        super().__init__(target)
        self.input, self.alignments = target.text(input), alignments
        for name, cfg in target.inputs.items():
            if cfg.max_length:
                raise UserError(
                    f"seq2seq reads texts whole. Remove max_length from {quoted(name)}."
                )
        self._tokenizer, self._lowercase = tokenizer, lowercase
        self._min_count, self._max_vocab = min_count, max_vocab
        self._max_length = max_output_length
        self._beam_size, self._length_penalty = beam_size, length_penalty
        self._keep_rare_words = keep_rare_words
        self._word_counts = WordCounter()
        self._not_copyable: set[str] = set()
        self._longest = 0
        self.vocabulary = Vocabulary()
        self.optional_columns = [alignments] if alignments else []
        self.pretrained: Description = {}
        self._pieces: SubwordTokenizer | None = None

    def fetch_tokenizer(
        self, model: str | Path, kept: dict[str, Any] | None, revision: str | None = None
    ) -> None:
        self._use_subwords(kept["description"] if kept else describe(model, revision))

    def tokenizer_to_keep(self) -> dict[str, Any] | None:
        return {"description": self.pretrained} if self.pretrained else None

    def _use_subwords(self, description: Description) -> None:
        """Switch to a pretrained model's subword pieces for output. Metrics still count tokens."""
        if description != self.pretrained:
            self.pretrained, self._pieces = description, SubwordTokenizer(description)

    def default_metrics(self) -> list[str]:
        has_bleu = importlib.util.find_spec("sacrebleu")
        return ["exact_match", "bleu" if has_bleu else "token_error_rate"]

    def inherit(self, state: dict[str, Any]) -> None:
        # However rare they are in the new rows, the model must still be able to write these.
        self._word_counts.inherit(dict.fromkeys(state["words"], self._min_count), protected=True)
        self._longest = state["longest"]
        if "pretrained" in state:
            self._use_subwords(state["pretrained"])

    def faults(self, rows: Rows) -> dict[int, str]:
        if not any(map(rows.table.has, self.optional_columns)):
            return {}
        faults = {}
        sizes = zip(rows.lengths(self.input), map(len, self.gold(rows)), strict=True)
        for row, (links, (source, target)) in enumerate(zip(self._links(rows), sizes, strict=True)):
            for link in links:
                match = _LINK.fullmatch(link)
                if not match or int(match[1]) >= source or int(match[2]) >= target:
                    faults[row] = (
                        f"{quoted(link)} does not link one of the source's"
                        f" {counted(source, 'token')} to one of the target's {target}."
                        " Write SOURCE-TARGET, counting from 0."
                    )
        return faults

    def observe(self, rows: Rows) -> None:
        if self.alignments:
            rows.table.cells(self.alignments)  # training must have the column
        gold = self.gold(rows)
        if not self._pieces:
            targets = Tokens.from_lists(gold)
            self._word_counts.add_tokens(targets, text_marks(targets, rows.fields[self.input]))
            for tokens, source in zip(gold, self._source_tokens(rows), strict=True):
                self._not_copyable.update(set(tokens).difference(source))
        lengths = (
            self._pieces.of_texts(self.spell(gold)).lengths if self._pieces else map(len, gold)
        )
        self._longest = int(max([self._longest, *lengths]))

    def fit(self) -> dict[str, Any]:
        words = commonest(self._word_counts.counts, self._min_count, self._max_vocab)
        if not self._keep_rare_words:
            words = self._without_rare(words)
        pretrained = {"pretrained": self.pretrained} if self.pretrained else {}
        return {"words": words, "longest": self._longest, **pretrained}

    def _without_rare(self, words: list[str]) -> list[str]:
        """Drop rare words, which may be private. Single characters reveal nothing, and stay."""
        common = self._word_counts.common_words()
        rare = {word for word in words if word not in common and len(word) > 1}
        if rare:
            log.log(
                logging.WARNING if rare & self._not_copyable else logging.INFO,
                "%s: the model leaves out %s that under %d different rows have, since rare words"
                " may be private. It can at most copy them from the source. To let it write them,"
                " give the target `keep_rare_words: true`.",
                *(quoted(self.column), counted(len(rare), "word"), FEWEST_TEXTS),
            )
        return [word for word in words if word not in rare]

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self.vocabulary = Vocabulary(state["words"])
        if "pretrained" in state:
            self._use_subwords(state["pretrained"])

    def label_warnings(self, rows: Rows, windows: Windows) -> dict[int, str]:
        return {
            row: f"this target has {counted(len(tokens), 'token')}, and predictions are cut off at"
            f" {self._max_length}. Raise the target's `max_output_length`."
            for row, tokens in enumerate(self.gold(rows))
            if self._max_length and len(tokens) > self._max_length
        }

    def context(self, rows: Rows) -> Columns:
        sources = self._source_tokens(rows)
        return {"source": self._tokens_to_ids(sources, sources)}

    def gold(self, rows: Rows) -> Sequences:
        return self._tokenize(list(map(as_answer, rows.table.cells(self.column))), self._tokenizer)

    def encode(self, gold: Sequences, rows: Rows, windows: Windows) -> Columns:
        if self._pieces:
            ids = self._pieces.of_texts(self.spell(gold))
            ids = ids.with_values(ids.values.astype(np.int64) + RESERVED)
        else:
            ids = self._tokens_to_ids(gold, self._source_tokens(rows))
        ended = Ragged.from_lengths(np.insert(ids.values, ids.offsets[1:], EDGE), ids.lengths + 1)
        columns = {"gold": ended, "weight": (ids.lengths > 0).astype(np.float32)}
        if self.alignments:
            links = self._links(rows)
            pairs = [link.split("-") for row in links for link in row]
            values = np.array(pairs, dtype=np.int64).reshape(-1, 2)
            columns["links"] = Ragged.from_lengths(values, list(map(len, links)))
        return columns

    def batch_outcome(self, outputs: Arrays, labels: Arrays) -> Outcome:
        """Score a batch under teacher forcing: each token follows the gold ones before it."""
        known = labels["weight"] > 0
        gold, guesses = labels["gold"][known], outputs["guesses"][known]
        lengths = (gold > EDGE).sum(axis=1)
        ended = guesses[np.arange(len(gold)), lengths] == EDGE
        return Outcome(
            [ids.tolist() for ids in Ragged.from_padded(gold, lengths)],
            [ids.tolist() for ids in Ragged.from_padded(guesses, lengths + ~ended)],
            outputs["gold_score"][known],
        )

    def generate(self, outputs: Arrays, step: Step, options: PredictOptions) -> Columns:
        state = initial_state_in(outputs)
        max_lengths = (state["source"] >= 0).sum(axis=1) + self.state["longest"]
        if self._max_length:
            max_lengths[:] = self._max_length
        beam_size = options.beam_size or self._beam_size
        ids, scores = beam_search(state, step, max_lengths, beam_size, self._length_penalty)
        gold_scores = outputs.get("gold_score", np.full(len(scores), np.nan))
        return {"ids": ids, "score": scores, "gold_score": gold_scores}

    def decode(self, collected: Columns, rows: Rows, windows: Windows) -> Generated:
        sequences = self._ids_to_tokens(collected["ids"], rows)
        return Generated(sequences, collected["score"], collected["gold_score"])

    def outcome(self, gold: Sequences, decoded: Generated) -> Outcome:
        known = [row for row, tokens in enumerate(gold) if tokens]
        predicted = [decoded.sequences[row] for row in known]
        return Outcome([gold[row] for row in known], predicted, decoded.gold_scores[known])

    def spell(self, answers: Sequences) -> list[Any]:
        separator = "" if self._tokenizer in ("characters", "jieba") else " "
        return list(map(separator.join, answers))

    def render(
        self, decoded: Generated, rows: Rows, options: PredictOptions
    ) -> dict[str, list[Any]]:
        confidences = rounded(np.exp(decoded.scores))
        return {"prediction": self.spell(decoded.sequences), "confidence": confidences}

    def baselines(self, outcome: Outcome, rows: Rows) -> dict[str, Outcome]:
        rules = {"a copy of the source": self._tokenize(rows.texts(self.input), self._tokenizer)}
        ((common, count),) = Counter(map(tuple, outcome.gold)).most_common(1)
        if count > 1:
            rules["the commonest answer"] = [list(common)] * len(rows)
        unknown = np.full(len(rows), np.nan)
        return {rule: Outcome(outcome.gold, answers, unknown) for rule, answers in rules.items()}

    def _ids_to_tokens(self, sequences: Ragged, rows: Rows) -> Sequences:
        if self._pieces:
            texts = [
                self._pieces.text_of((ids - RESERVED).clip(min=0).tolist()) for ids in sequences
            ]
            return self._tokenize(texts, self._tokenizer)
        words, size = self.vocabulary.words, len(self.vocabulary)
        return [
            [words[n - RESERVED] if n < size else source[n - size] for n in ids.tolist()]
            for ids, source in zip(sequences, self._source_tokens(rows), strict=True)
        ]

    def _tokenize(self, texts: list[str], tokenizer: str | Cutter) -> Sequences:
        return [
            [normalize(t, self._lowercase) for t in tokenize(text, tokenizer)] for text in texts
        ]

    def _source_tokens(self, rows: Rows) -> Sequences:
        return self._tokenize(rows.texts(self.input), rows.inputs[self.input].tokenizer)

    def _links(self, rows: Rows) -> Sequences:
        if not self.alignments or not rows.table.has(self.alignments):
            return [[]] * len(rows)
        return [cell.split() for cell in rows.table.texts(self.alignments)]

    def _tokens_to_ids(self, sequences: Sequences, sources: Sequences) -> Ragged:
        """Encode tokens as ids. Ids past the vocabulary stand for positions in the source."""
        ids = self.vocabulary.ids([token for tokens in sequences for token in tokens])
        ragged = Ragged.from_lengths(ids.astype(np.int64), list(map(len, sequences)))
        unknown = np.flatnonzero(ids == UNKNOWN)

        @functools.lru_cache(maxsize=1)
        def first_positions(row: int) -> dict[str, int]:
            return {token: n for n, token in reversed(list(enumerate(sources[row])))}

        for place, row, position in zip(
            unknown, ragged.owners[unknown], ragged.positions[unknown], strict=True
        ):
            if (first := first_positions(row).get(sequences[row][position])) is not None:
                ragged.values[place] = len(self.vocabulary) + first
        return ragged
