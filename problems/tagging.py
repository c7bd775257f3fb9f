"""Sequence tagging: a tag for each token, as for named entities (NER) or parts of speech."""

import logging
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from learningmachine import limits
from learningmachine.config.sections import InputSection
from learningmachine.data.arrays import Array, Arrays, Columns, Ragged, weighted_sum
from learningmachine.data.rows import Rows, Windows
from learningmachine.data.tables.cells import as_text
from learningmachine.data.text.conventions import ConventionCounter, Conventions, token_pattern
from learningmachine.data.text.raw_text import RawTextCutter, looks_raw
from learningmachine.data.text.tokenizers import split_on_whitespace, tokenize
from learningmachine.errors import UserError, counted, listed, quoted
from learningmachine.options import Name
from learningmachine.problems import capabilities, crf, tag_schemes
from learningmachine.problems.crf import Lattice
from learningmachine.problems.labels import (
    NO_LABEL,
    Labels,
    Names,
    logarithm,
    read_or_fault,
    rounded,
)
from learningmachine.problems.metrics.classes import Tally, best_recall_bias, span_tally
from learningmachine.problems.problem import Outcome, PredictOptions, Target
from learningmachine.problems.tag_schemes import Scheme
from learningmachine.registry import PROBLEMS

log = logging.getLogger(__name__)

_RECALL_BIASES = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0)
_SHARPNESSES = (0.4, 0.55, 0.75, 1.0)


@PROBLEMS.register("tagging")
class Tagging(
    capabilities.Labelled,
    capabilities.Checked,
    capabilities.Auditable,
    capabilities.Windowed,
    capabilities.Pretokenized,
    capabilities.Calibrated,
    capabilities.Blendable,
    capabilities.Distillable,
    capabilities.Reported,
):
    """Predict a tag for each token.

    Args:
        input: The text whose tokens are tagged. By default, the first.
        scheme: How tags mark spans, or `plain` if they do not. By default the training tags tell,
            but for `IO`, in which a run of a bare tag such as PER is a span.
        names: The names of the tags 0, 1, 2 and so on.
        recall_bias: Added to the score of every tag but O when the tags are chosen. More finds
            more spans, and more wrong ones. `auto` takes the best for F1 on the validation rows.
    """

    kind = "tagging"
    default_head = "CRF"
    calibrated_key = "recall_bias"
    predict_options = ("probabilities", "entities", "tokenize", "pretokenized")
    tokenised = True

    def __init__(
        self,
        target: Target,
        /,
        *,
        input: Name | None = None,
        scheme: Scheme | Literal["auto"] = "auto",
        recall_bias: float | Literal["auto"] = "auto",
        names: list[Name] | None = None,
    ) -> None:
        super().__init__(target)
        self.input = target.text(input)
        if target.inputs[self.input].truncate or target.inputs[self.input].stop_words:
            raise UserError(
                f"each token of {quoted(self.input)} needs its tag. Remove that input's `truncate`"
                " and `stop_words`."
            )
        self._given_scheme, self._given_bias, self._names = scheme, recall_bias, Names(names)
        self._detector = tag_schemes.SchemeDetector()
        self._conventions = ConventionCounter()
        self._non_span_tags: dict[str, str] = {}
        self._bio_counts: Counter[str] = Counter()
        self._inherited: dict[bool, list[str]] = {}
        self._earlier_conventions: Conventions | None = None

    @property
    def scheme(self) -> Scheme:
        """The tag scheme of the data and of the predictions."""
        return self.state.get("scheme", "BIO")

    @property
    def tags(self) -> list[str]:
        """The tags that a head scores at each token."""
        return self.labels.names

    def default_metrics(self) -> list[str]:
        return ["accuracy"] if self.scheme == "plain" else ["span_f1", "accuracy"]

    def inherit(self, state: dict[str, Any]) -> None:
        self._inherited = {state["scheme"] == "plain": state["labels"]}
        self._earlier_conventions = state.get("conventions")

    def faults(self, rows: Rows) -> dict[int, str]:
        faults, marks_spans = {}, self.state and self.scheme != "plain"
        lengths = rows.lengths(self.input)
        for row, (tags, length) in enumerate(zip(self._tags_or_faults(rows), lengths, strict=True)):
            if isinstance(tags, UserError):
                faults[row] = str(tags)
            elif tags and len(tags) != length:
                faults[row] = (
                    f"this row has {counted(length, 'token')} but {counted(len(tags), 'tag')}."
                    " Give each token one tag."
                )
            elif marks_spans and (odd := [t for t in tags if not tag_schemes.is_span_tag(t)]):
                faults[row] = _bad_tag_message(odd[0], self.scheme)
        return faults

    def observe(self, rows: Rows) -> None:
        self._conventions.observe(map(split_on_whitespace, rows.texts(self.input)))
        for line, tags in zip(rows.table.lines, self._tags(rows), strict=True):
            for tag in sorted(set(tags) - self._detector.tags.keys()):
                if not tag_schemes.is_span_tag(tag):
                    self._non_span_tags[tag] = f"line {line}"
            self._detector.observe(tags)
            if not self._non_span_tags:
                self._bio_counts.update(_as_bio(tags))
            if len(self._detector.tags) > limits.TAGS:
                raise UserError(
                    f"column {quoted(self.column)} holds more than {limits.TAGS:,} different tags,"
                    " which is the limit. Is it the column of tags?"
                )

    def fit(self) -> dict[str, Any]:
        scheme = self._detector.scheme() if self._given_scheme == "auto" else self._given_scheme
        inherited = self._inherited.get(scheme == "plain", [])
        if scheme == "plain":
            seen, labels = self._detector.tags, sorted({*self._detector.tags, *inherited})
            if self._given_scheme == "auto" and (advice := tag_schemes.advice_on_plain_tags(seen)):
                log.warning("Column %s: %s", quoted(self.column), advice)
        else:
            if self._non_span_tags:
                tag, place = next(iter(self._non_span_tags.items()))
                raise UserError(f"{place}: {_bad_tag_message(tag, scheme)}")
            seen, labels = self._bio_counts, _bio_tags_for([*self._bio_counts, *inherited])
        self._warn_of_case(labels)
        bias = 0.0 if self._given_bias == "auto" or scheme == "plain" else self._given_bias
        counts = [seen[tag] for tag in labels]
        state = {"scheme": scheme, "labels": labels, "counts": counts, "recall_bias": bias}
        return state | {"conventions": self._conventions.conventions(self._earlier_conventions)}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self.labels = Labels(state["labels"], exact=True)

    def labels_in(self, rows: Rows) -> list[list[Any]]:
        return [list(dict.fromkeys(tags)) for tags in self._learnt_tags(rows)]

    def label_warnings(self, rows: Rows, windows: Windows) -> dict[int, str]:
        if self.scheme == "plain":
            return {}
        warnings = {}
        for row, tags in enumerate(self._tags(rows)):
            legal = tag_schemes.tags_of(tag_schemes.spans_of(tags), len(tags), self.scheme)
            if legal != tags:
                place = next(n for n, tag in enumerate(tags) if tag != legal[n])
                warnings[row] = (
                    f"{quoted(tags[place])} is illegal at token {place + 1} in {self.scheme},"
                    f" and is read as {quoted(legal[place])}. Correct the tags there."
                )
        return warnings

    def gold(self, rows: Rows) -> Ragged:
        sentences = list(self._learnt_tags(rows))
        distinct = sorted({tag for tags in sentences for tag in tags})
        if self.scheme != "plain":  # a new type gets both of its ids, in BIO order
            distinct = _bio_tags_for(distinct)
        ids = {tag: self.labels.id_of(tag) for tag in distinct}
        pairs = zip(sentences, rows.lengths(self.input), strict=True)
        by_row = [[ids[tag] for tag in tags] or [NO_LABEL] * length for tags, length in pairs]
        return Ragged.from_lists(by_row)

    def encode(self, gold: Ragged, rows: Rows, windows: Windows) -> Columns:
        tags = windows.cut(self.input, gold)
        if self.scheme != "plain":
            tags = tag_schemes.reopen_cut_spans(tags)
        ids = tags.values.astype(np.int64)
        unlearnable = (ids == NO_LABEL) | (ids >= len(self.labels.names))
        usable = np.bincount(tags.owners, unlearnable, minlength=len(tags)) == 0
        ids[~usable[tags.owners]] = NO_LABEL
        return {"gold": tags.with_values(ids), "weight": usable.astype(np.float32)}

    def soft_labels(self, decoded: Lattice) -> tuple[list[Any], list[Any]]:
        sentences = self.spell(self._best_tags(decoded))
        cells = [" ".join(self._in_given_scheme(tags)) for tags in sentences]
        return cells, list(map(self.labels.to_dicts, decoded.marginals()))

    def encode_soft(self, answers: list[Any], rows: Rows, windows: Windows) -> Ragged:
        by_token = self.labels.matrix([token for row in answers for token in row])
        return windows.cut(self.input, Ragged.from_lengths(by_token, rows.lengths(self.input)))

    def batch_outcome(self, outputs: Arrays, labels: Arrays) -> Outcome:
        paths = crf.viterbi(outputs["scores"], outputs["mask"], outputs["moves"])
        lengths = (labels["gold"] != NO_LABEL).sum(axis=1)
        gold = Ragged.from_padded(labels["gold"], lengths)
        return Outcome(gold, Ragged.from_padded(paths, lengths))

    def collect(self, outputs: Arrays) -> Columns:
        return crf.collect_scores(outputs)

    def decode(self, collected: Columns, rows: Rows, windows: Windows) -> Lattice:
        return crf.lattice_of(collected, rows, windows, self.input)

    def calibrate(self, held_out: Sequence[tuple[Ragged, Lattice]]) -> dict[str, Any]:
        """Choose the recall bias, since a tagger that memorised its entities misses new ones."""
        if self._given_bias != "auto" or self.scheme == "plain":
            return {}

        def tallies(bias: float) -> list[Tally]:
            pairs = ((gold, lattice.best_tags(bias)) for gold, lattice in held_out)
            return [span_tally(_labelled_outcome(*pair)) for pair in pairs]

        return {"recall_bias": best_recall_bias(tallies, _RECALL_BIASES)}

    def pooled(self, answers: Sequence[Lattice], weights: Sequence[float]) -> Lattice:
        """Return the weighted product of the members' distributions over whole sequences."""
        if len({len(member.scores.values) for member in answers}) > 1:
            raise UserError("the members of a blend tag other tokens. Give all one `tokenizer`.")
        scores = weighted_sum((member.scores.values for member in answers), weights)
        moves = weighted_sum((member.moves for member in answers), weights)
        return Lattice(answers[0].scores.with_values(scores), moves)

    def losses(self, gold: Ragged, decoded: Lattice) -> Array:
        places = np.flatnonzero((gold.values != NO_LABEL) & (gold.values < len(self.labels.names)))
        by_token = -logarithm(decoded.marginals().values[places, gold.values[places]])
        return np.bincount(gold.owners[places], by_token)[np.unique(gold.owners[places])]

    def calibrated_losses(self, gold: Ragged, decoded: Lattice) -> Array:
        """Return each row's loss at the best scaling of the lattice's scores."""
        # Unscaled, a useless member would be welcome in a blend for making another less sure.
        scores, moves = decoded.scores, decoded.moves
        softened = (Lattice(scores.with_values(scores.values * f), moves * f) for f in _SHARPNESSES)
        return min((self.losses(gold, lattice) for lattice in softened), key=np.sum)

    def outcome(self, gold: Ragged, decoded: Lattice) -> Outcome:
        return _labelled_outcome(gold, self._best_tags(decoded))

    def suspicions(self, gold: Ragged, decoded: Lattice) -> Array:
        """Score each row by the token whose gold tag is least likely against its best rival."""
        marginals = decoded.marginals().values.astype(float)
        is_gold = np.arange(marginals.shape[1]) == gold.values[:, None]
        of_gold, of_rival = ((marginals * mask).max(axis=1) for mask in (is_gold, ~is_gold))
        by_token = np.where(is_gold.any(axis=1), of_rival / (of_rival + of_gold), 0.5)
        return np.array([row.max(initial=0) for row in gold.with_values(by_token)])

    def spell(self, answers: Ragged) -> list[Any]:
        names = list(map(self.labels.name_of, range(answers.values.max(initial=0) + 1)))
        named = answers.with_values(np.array(names, object)[answers.values])
        return [tags.tolist() for tags in named]

    def render(self, decoded: Lattice, rows: Rows, options: PredictOptions) -> dict[str, list[Any]]:
        best = self._best_tags(decoded)
        confidences, sentences = decoded.confidences(best), self.spell(best)
        columns: dict[str, list[Any]] = {
            "prediction": [" ".join(self._in_given_scheme(tags)) for tags in sentences],
            "confidence": rounded(np.array([row.min(initial=1) for row in confidences])),
        }
        if options.probabilities:
            columns["token_confidences"] = [" ".join(map(str, rounded(c))) for c in confidences]
        if not options.pretokenized:
            tokenizer, texts = rows.inputs[self.input].tokenizer, rows.texts(self.input)
            columns["tagged_tokens"] = [as_text(tokenize(text, tokenizer)) for text in texts]
        if options.entities:
            if self.scheme == "plain":
                raise UserError(
                    f"the tags of {quoted(self.name)} mark no spans, so there are no entities."
                )
            parts = (sentences, confidences, rows.texts(self.input), rows.offsets(self.input))
            columns["entities"] = list(map(_entities, *parts))
        return columns

    def tokenize_raw_rows(self, rows: Rows) -> Rows:
        table, cfg = rows.table, rows.inputs[self.input]
        has_token_features = any(other.aligned_with for other in rows.inputs.values())
        if cfg.tokenizer != "whitespace" or has_token_features or table.originals:
            return rows
        cutter = self._token_pattern
        tags = table.tags(self.column) if table.has(self.column) else [""] * len(rows)
        columns = (rows.texts(self.input), table.cells(cfg.column), table.inputs(cfg.column), tags)
        raw = {
            text
            for text, cell, uncleaned, given_tags in zip(*columns, strict=True)
            # A list holds tokens, and so does a text that comes with a tag for each.
            if cell == uncleaned and looks_raw(text, cutter)
            if len(split_on_whitespace(given_tags)) != len(split_on_whitespace(text))
        }
        if not raw:
            return rows
        cfg = replace(cfg, tokenizer=RawTextCutter(cutter, raw))
        return Rows.parse(table, {**rows.inputs, self.input: cfg})[0]

    def inputs_for_raw_text(self, inputs: Mapping[str, InputSection]) -> dict[str, InputSection]:
        return {
            name: replace(cfg, tokenizer=self._token_pattern)
            if cfg.tokenizer == "whitespace" and not cfg.aligned_with
            else cfg
            for name, cfg in inputs.items()
        }

    @property
    def _token_pattern(self) -> re.Pattern[str]:
        return token_pattern(self.state.get("conventions"))  # format version 1 has none

    def baselines(self, outcome: Outcome, rows: Rows) -> dict[str, Outcome]:
        commonest = np.argmax(self.state["counts"]) if self.scheme == "plain" else 0
        tags = outcome.gold.with_values(np.full_like(outcome.gold.values, commonest))
        rule = f"the tag {self.labels.names[commonest]} on every token"
        return {rule: Outcome(outcome.gold, tags)}

    def labels_predicted(self, cells: list[Any]) -> Iterator[str]:
        for tags in map(str.split, cells):
            yield from (
                tags if self.scheme == "plain" else (s.type for s in tag_schemes.spans_of(tags))
            )

    def parts(self, answer: list[str]) -> dict[Any, str]:
        if self.scheme == "plain":
            return {(place, place + 1): tag for place, tag in enumerate(answer)}
        return {(span.start, span.stop): span.type for span in tag_schemes.spans_of(answer)}

    def marks(
        self, answer: Any, row: Rows, rendered: dict[str, Any]
    ) -> dict[str, list[capabilities.Mark]]:
        offsets, parts = next(row.offsets(self.input)), self.parts(answer).items()
        return {self.input: [(offsets[a][0], offsets[b - 1][1], tag) for (a, b), tag in parts]}

    def _warn_of_case(self, tags: list[str]) -> None:
        spellings = Counter(map(str.casefold, tags))
        if alike := [tag for tag in tags if spellings[tag.casefold()] > 1]:
            log.warning(
                "Column %s has tags that differ only in case, and count as different: %s. If they"
                " mean the same, spell them alike.",
                *(quoted(self.column), listed(sorted(alike, key=str.casefold), 6)),
            )

    def _best_tags(self, decoded: Lattice) -> Ragged:
        return decoded.best_tags(self.state["recall_bias"])

    def _tags(self, rows: Rows) -> Iterator[list[str]]:
        return ([] if isinstance(tags, UserError) else tags for tags in self._tags_or_faults(rows))

    def _tags_or_faults(self, rows: Rows) -> Iterator[list[str] | UserError]:
        return read_or_fault(self._parse_tags, rows.table.tags(self.column))

    def _parse_tags(self, cell: str) -> list[str]:
        tags = split_on_whitespace(cell)
        if self._names:
            tags = list(map(self._names.of, tags))
        if self._given_scheme == "IO":
            return [tag if tag == tag_schemes.OUTSIDE else f"I-{tag}" for tag in tags]
        return tags

    def _learnt_tags(self, rows: Rows) -> Iterator[list[str]]:
        """Return each row's tags as the model learns them: in BIO, unless they are plain."""
        if self.scheme == "plain":
            return self._tags(rows)
        return map(_as_bio, self._tags(rows))

    def _in_given_scheme(self, tags: list[str]) -> list[str]:
        if self.scheme in ("plain", "BIO"):
            return tags
        tags = tag_schemes.tags_of(tag_schemes.spans_of(tags), len(tags), self.scheme)
        return [tag[2:] or tag for tag in tags] if self.scheme == "IO" else tags


def _labelled_outcome(gold: Ragged, predicted: Ragged) -> Outcome:
    """Return the outcome of the rows that have gold tags."""
    labelled = np.unique(gold.owners[gold.values != NO_LABEL])
    return Outcome(gold[labelled], predicted[labelled])


def _entities(
    tags: list[str], confidences: Array, text: str, offsets: list[tuple[int, int]]
) -> list[dict[str, Any]]:
    """Return the entities that a sentence's tags mark, with their text, offsets and confidence."""
    entities = []
    for span in tag_schemes.spans_of(tags):
        start, end = offsets[span.start][0], offsets[span.stop - 1][1]
        place = {"text": text[start:end], "type": span.type, "start": start, "end": end}
        entities.append(place | {"confidence": min(rounded(confidences[span.start : span.stop]))})
    return entities


def _bio_tags_for(tags: list[str]) -> list[str]:
    """Return the whole BIO tag set for the types among some tags."""
    return tag_schemes.bio_tags(sorted({tag[2:] for tag in tags if tag != tag_schemes.OUTSIDE}))


def _as_bio(tags: list[str]) -> list[str]:
    return tag_schemes.tags_of(tag_schemes.spans_of(tags), len(tags), "BIO")


def _bad_tag_message(tag: str, scheme: str) -> str:
    return (
        f"{quoted(tag)} is no {scheme} tag. Write it as O, or with a prefix as in B-PER."
        " If the tags mark no spans, give the target `scheme: plain`."
    )
