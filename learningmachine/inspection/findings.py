"""Find faults in readable data that would spoil a model, such as duplicates and leaks."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from learningmachine.config.config import Config
from learningmachine.config.sections import text_inputs
from learningmachine.data.rows import Rows, Windows
from learningmachine.data.text.vocabulary import commonest
from learningmachine.errors import counted, quoted
from learningmachine.inspection.columns import Column
from learningmachine.inspection.duplicates import Example, examples_in
from learningmachine.inspection.leaks import Answers, LeakTest, leaks_by_token
from learningmachine.model.corpus import read_labelled, read_train
from learningmachine.model.fitter_choice import choose_fitter
from learningmachine.model.processor import Processor
from learningmachine.model.retrieval_index import retrieval_of
from learningmachine.problems.capabilities import Checked, Labelled, Pretokenized, Windowed
from learningmachine.problems.classes.raters import Agreement
from learningmachine.problems.classification import Classification
from learningmachine.problems.problem import Problem

_RARE = 5
_MOST_UNKNOWN, _MOST_WINDOWED, _TOKENS_TO_JUDGE = 0.35, 0.1, 100
_ROWS_SAMPLED = 20_000
_SHOWN = 3


@dataclass
class Finding:
    """A kind of fault, with its first few cases and, unless each case names one, its fix."""

    title: str
    fix: str = ""
    cases: list[str] = field(default_factory=list)
    count: int = 0

    def __str__(self) -> str:
        more = [f"... and {self.count - _SHOWN:,} more."] if self.count > _SHOWN else []
        return "\n  ".join([f"{self.title}:", *self.cases, *more, self.fix]).rstrip()


class _Sample:
    """Random rows from all the chunks of a data set, which may be sorted."""

    def __init__(self) -> None:
        self.chunks: list[Rows] = []
        self._share, self._random = 1.0, np.random.default_rng(0)

    def add(self, rows: Rows) -> None:
        self.chunks += self._thinned([rows], self._share)
        if sum(map(len, self.chunks)) > _ROWS_SAMPLED:
            self.chunks, self._share = self._thinned(self.chunks, 0.5), self._share / 2

    def _thinned(self, chunks: list[Rows], share: float) -> list[Rows]:
        kept = (np.flatnonzero(self._random.random(len(rows)) < share) for rows in chunks)
        return [rows[indices] for rows, indices in zip(chunks, kept, strict=True) if len(indices)]


class Inspector:
    """A search for faults, which reads each labelled set of a fitted processor once."""

    def __init__(self, config: Config, processor: Processor) -> None:
        self._config, self._processor, self._inputs = config, processor, processor.inputs
        problems = processor.open_to_new_labels().problems
        self._labelled = {name: p for name, p in problems.items() if isinstance(p, Labelled)}
        self._texts = text_inputs(self._inputs)
        self._findings: dict[str, Finding] = {}
        self._first_seen: dict[int, tuple[str, Example]] = {}
        self._words = {name: Counter[str]() for name in self._texts}
        self._labels = {name: Counter[int]() for name in processor.problems}
        self._label_places: dict[tuple[str, int], str] = {}
        rated = (p for p in problems.values() if isinstance(p, Classification) and p.has_raters)
        self._agreements = {problem: Agreement() for problem in rated}

    def findings(self) -> list[Finding]:
        """Read the labelled sets, train first, and return every kind of fault that they have."""
        for key, source in self._config.data.labelled_sets.items():
            is_train = key == ("train",)
            sample = _Sample()
            reading = self._config.data, self._processor
            for rows in read_train(*reading) if is_train else read_labelled(source, *reading):
                self._note_repeats(rows, is_train)
                self._note_labels(rows, is_train)
                if is_train:
                    for name in self._texts:
                        self._words[name].update(rows.fields[name].counts())
                    for problem, agreement in self._agreements.items():
                        agreement.add_all(problem.votes(rows))
                sample.add(rows)
                self._note_bad_labels_and_long_texts(rows)
            if is_train:
                self._note_rare_labels()
                self._note_numbers_and_leaks(sample.chunks)
            self._note_unknown_words(sample.chunks, is_train)
        return list(self._findings.values())

    def agreements(self) -> Iterator[str]:
        """Yield how far the raters of each target agree in train, once `findings` has read it."""
        for problem, agreement in self._agreements.items():
            if not agreement.rows:
                yield f"No row of {quoted(problem.name)} has the votes of two raters."
                continue
            alpha = agreement.alpha(ordered=problem.is_ordered)
            lines = [
                f"The raters of {quoted(problem.name)} agree at a Krippendorff's alpha of"
                f" {alpha:.3f}, on {counted(agreement.rows, 'row')}. 1 is always, and 0 by chance."
            ]
            lines += (
                f"{quoted(rater) if rater else 'A rater'} agrees with {share:.1%} of the other"
                f" votes{f', on {rows:,} rows' if rater else ''}."
                for rater, share, rows in agreement.raters
            )
            yield "\n  ".join(lines)

    def _note(self, title: str, case: str, fix: str = "") -> None:
        """Count a case under the finding with this title, and keep it if it is among the first."""
        finding = self._findings.setdefault(title, Finding(title, fix))
        finding.count += 1
        if finding.count <= _SHOWN:
            finding.cases.append(case)

    def _note_repeats(self, rows: Rows, is_train: bool) -> None:
        """Note duplicates in train whose labels conflict, and rows of other sets that train has."""
        examples = examples_in(rows, self._processor.problems.values())
        for place, example in zip(rows.table.places(), examples, strict=True):
            if example is None:
                continue
            first, earlier = self._first_seen.get(example.key, ("", example))
            if not first and is_train:
                self._first_seen[example.key] = place, example
            elif first and not is_train:
                effect = "flatter the model" if self._config.data.keep_seen else "are not scored"
                fix = (
                    f"They {effect}. To leave them out of train instead, set `data.exclude` to"
                    f" {Path(rows.table.source).name}."
                )
                self._note("Rows that train has too", f"{place}: it is also at {first}.", fix)
            elif not retrieval_of(self._processor) and (clash := example.clash_with(earlier)):
                case = f"{place}: it has {quoted(clash[0])}, and at {first} {quoted(clash[1])}."
                self._note("Duplicates with conflicting labels", case, "Keep the right one.")

    def _note_labels(self, rows: Rows, is_train: bool) -> None:
        """Count the labels of train, or for another set, note the labels that train lacks."""
        for target, problem in self._labelled.items():
            for place, names in zip(rows.table.places(), problem.labels_in(rows), strict=True):
                label_ids = list(map(problem.labels.id_of, names))
                for label_id in label_ids if problem.kind == "spans" else set(label_ids):
                    if is_train:
                        self._labels[target][label_id] += 1
                        self._label_places.setdefault((target, label_id), place)
                    elif not self._is_learnt(target, label_id):
                        case = f"{place}: {quoted(problem.labels.name_of(label_id))}."
                        fix = "They count as wrong. Correct them, or add such rows to train."
                        self._note("Labels that train lacks", case, fix)

    def _is_learnt(self, target: str, label_id: int) -> bool:
        """Return whether train has a label, or few-shot learning knows it by its name."""
        is_named = label_id < len(self._labelled[target].labels.names)
        return bool(self._labels[target][label_id]) or (
            choose_fitter(self._config).few_shot and is_named
        )

    def _note_rare_labels(self) -> None:
        if choose_fitter(self._config).few_shot:
            return
        for target, problem in self._labelled.items():
            for number, count in sorted(self._labels[target].items(), key=lambda item: item[1]):
                name = problem.labels.name_of(number)
                if count < _RARE and not (problem.tokenised and name.startswith("I-")):
                    case = f"{self._label_places[target, number]}: {quoted(name)}"
                    case += f" has {counted(count, 'span' if problem.kind == 'spans' else 'row')}."
                    fix = "Correct them, merge them with others, or add rows."
                    self._note("Rare labels", case, fix)

    def _note_bad_labels_and_long_texts(self, rows: Rows) -> None:
        places, windows = list(rows.table.places()), Windows.over(rows)
        for target, problem in self._processor.problems.items():
            if isinstance(problem, Checked):
                title = f"Labels of {quoted(target)} that cannot be learnt as they are"
                for row, warning in problem.label_warnings(rows, windows).items():
                    self._note(title, f"{places[row]}: {warning}")
        only_spans = all(problem.kind == "spans" for problem in self._processor.problems.values())
        for name in self._texts:
            cfg, lengths = self._inputs[name], rows.lengths(name)
            longer = np.flatnonzero(lengths > (cfg.max_length or np.inf))
            if cfg.truncate or (len(longer) > _MOST_WINDOWED * len(rows) and not only_spans):
                fate = "truncated" if cfg.truncate else "cut into windows, each read alone"
                for row in longer.tolist():
                    case = f"{places[row]}: it has {lengths[row]} tokens."
                    fix = f"Raise that input's `max_length`, which is {cfg.max_length}."
                    self._note(f"Texts of {quoted(name)} that are {fate}", case, fix)

    def _note_numbers_and_leaks(self, samples: list[Rows]) -> None:
        def column_of(name: str) -> Column:
            cells = [cell for rows in samples for cell in rows.table.cells(name)]
            return Column(name, cells, samples[0].table.decimal_comma)

        place = next(samples[0].table.places())
        columns = {name: column_of(cfg.column) for name, cfg in self._inputs.items()}
        for name in self._texts:
            if len(columns) > 1 and columns[name].mostly_numeric:
                case = f"{place}: column {quoted(columns[name].name)}."
                fix = "Give such an input `type: number`, or remove it if it is an id."
                self._note("Numbers that are read as text", case, fix)
        has_prose = any(column.is_text for column in columns.values())
        suspects = list(columns.values()) if has_prose or len(columns) > 1 else []
        for key, problem in self._processor.problems.items():
            target = column_of(problem.column)
            if isinstance(problem, Pretokenized):
                others = [column for name, column in columns.items() if name != problem.input]
                leaks = leaks_by_token(others, target)
            else:
                answers = _answers_of(self._labelled.get(key, problem), target, samples)
                test = LeakTest(target.name, answers)
                # For these problems, the answer rightly comes from a text.
                is_copied = problem.kind in ("mrc", "seq2seq", "spans", "retrieval")
                others = [column for column in suspects if not (is_copied and column.is_text)]
                leaks = test.leaks(others, together=has_prose)
            for column, reason in leaks.items():
                case = f"{place}: column {quoted(column.name)} leaks, here and below: it {reason}."
                fix = "Unless it is known when you predict, take it out of the inputs."
                self._note("Inputs that give the target away", case, fix)

    def _note_unknown_words(self, samples: list[Rows], is_train: bool) -> None:
        layers = [entry.layer for entry in self._config.architecture]
        if "Pretrained" in layers or not layers:
            return
        for name in self._texts:
            cfg, counts = self._inputs[name], self._words[name]
            # Train stands in for new rows by the words that it has just once.
            min_count = max(cfg.min_count, 2 if is_train else 1)
            known = set(commonest(counts, min_count, cfg.max_vocab))
            tokens = [rows.fields[name] for rows in samples]
            unknown = [
                t.mapped(np.array([w not in known for w in t.words], dtype=bool)) for t in tokens
            ]
            flags = np.concatenate([chunk.values for chunk in unknown])
            if len(flags) >= _TOKENS_TO_JUDGE and flags.mean() > _MOST_UNKNOWN:
                rows, worst = max(
                    zip(samples, unknown, strict=True), key=lambda pair: pair[1].values.sum()
                )
                line = rows.table.lines[np.bincount(worst.owners, worst.values).argmax()]
                fate = "too rare to learn" if is_train else "unknown"
                self._note(
                    "A high rate of unknown words",
                    f"{rows.table.source}:{line}: {flags.mean():.0%} of this file's tokens of"
                    f" {quoted(name)} are {fate}, most of all here.",
                    "Check the input's `tokenizer`, `lowercase`, `min_count` and `max_vocab`, or"
                    " use `template: pretrained`.",
                )


def _answers_of(problem: Problem, target: Column, samples: list[Rows]) -> Answers:
    """Return a target's values in the form that `LeakTest` takes."""
    if problem.kind == "regression":
        return np.concatenate([problem.gold(rows) for rows in samples])
    if isinstance(problem, Labelled) and not isinstance(problem, Windowed):
        labels = (names for rows in samples for names in problem.labels_in(rows))
        return [[problem.labels.name_of(problem.labels.id_of(n)) for n in row] for row in labels]
    return [[text] if target.counts[text] > 1 else [] for text in target.texts]
