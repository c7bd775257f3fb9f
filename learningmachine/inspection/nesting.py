"""Find the paths to the rows, the label and the text, where they lie inside nested JSON."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from learningmachine.config.sections import DataSection
from learningmachine.data.formats.annotations import is_squad
from learningmachine.data.formats.json_rows import ROWS_SAMPLED, parse_json_value
from learningmachine.data.formats.label_studio import has_tasks
from learningmachine.data.formats.row_paths import SPLIT_NAMES, Steps, row_paths
from learningmachine.data.tables.cells import as_text, parse_cell
from learningmachine.data.tables.paths import (
    EVERY_KEY,
    KEY_COLUMN,
    Step,
    cell_at,
    parse_path,
    rows_at,
    spell_path,
    transposed,
    values_at,
)
from learningmachine.data.tables.reader import format_of, lines_of, split_rows_path
from learningmachine.data.tables.table import Fault, Table, fold
from learningmachine.data.tables.votes import RATER_KEYS, VOTE_KEYS
from learningmachine.inspection.columns import Column

_SPEAKER_KEYS = ("role", "from", "speaker", "author")
_ASKERS, _ANSWERERS = ("user", "human", "customer"), ("assistant", "gpt", "model", "bot", "agent")
_LABEL_KEYS = (*VOTE_KEYS, "labels", "choices", "name", "class", "category")
_OF_A_MODEL = ("suggestions", "predictions")
_DEEPEST, _MOST_KEYS = 5, 30


@dataclass
class Nesting:
    """The data sets with the paths to their rows, and any further keys under `data`."""

    sets: dict[str, Path]
    keys: dict[str, Any] = field(default_factory=dict)


class _Place(NamedTuple):
    """A path, the number of rows that it leads to, and a sample of them."""

    steps: Steps
    size: int
    rows: list[Any]
    items: list[Any]
    """A sample of what stands at the path, without the keys that rows take from above."""

    def texts(self) -> list[Column]:
        """Return the items' own texts: themselves, or under keys that pass no list of mappings."""
        mappings = [item for item in self.items if isinstance(item, dict)]
        columns = [Column("", [item for item in self.items if isinstance(item, str)])]
        for steps in _inner_paths(mappings, (), through_lists=False):
            columns.append(Column(steps[-1].key, [cell_at(item, steps) for item in mappings]))
        return [c for c in columns if c.filled and not (c.structure or c.is_numeric or c.is_id)]

    @property
    def has_prose(self) -> bool:
        """Whether the items are whole texts or hold one. Tokens and fragments are not."""
        texts = [column for column in self.texts() if column.mean_words > 1.5]
        cells = [cell for column in texts for cell in column.cells if isinstance(cell, str)]
        return bool(texts) and sum(cell.endswith(" ") for cell in cells) <= len(cells) / 4

    def has(self, name: str) -> bool:
        """Return whether the rows have such a key, at any depth."""
        mappings = [row for row in self.rows if isinstance(row, dict)]
        return any(fold(steps[-1].key) == fold(name) for steps in _inner_paths(mappings, ()))

    def split(self) -> tuple[str, Steps] | None:
        """Return the data set that the path names, and the path without that step."""
        for number, step in enumerate(self.steps):
            for name, words in SPLIT_NAMES.items():
                if step.key.casefold() in words:
                    return name, (*self.steps[:number], *self.steps[number + 1 :])
        return None


def find_rows(path: Path, settings: DataSection, targets: Sequence[str]) -> Nesting:
    """Return where the rows of a file lie. For any but nested JSON, that is the file itself."""
    (file, stated), plain = split_rows_path(path), Nesting({"train": path})
    if (value := _json_in(file, settings)) is None or is_squad(value):
        return plain
    if stated:
        return _nesting_of(_place_at(value, parse_path(stated)), [], file, targets, settings)
    places = [_place_at(value, steps) for steps in row_paths(value)]
    if isinstance(value, list) or (transposed(value) and set(targets) <= value.keys()):
        places.insert(0, _place_at(value if isinstance(value, list) else transposed(value), ()))
        if has_tasks(places[0].rows):
            return plain
    if not (best := _best_place([place for place in places if place.size], targets[0])):
        return plain
    return _nesting_of(best, places, file, targets, settings)


def keys_in(file: Path, settings: DataSection) -> list[str]:
    """Return the keys that a JSON file has at any depth. Any other file has none."""
    if (value := _json_in(file, settings)) is None:
        return []
    items = value if isinstance(value, list) else [value]
    mappings = [item for item in items[:ROWS_SAMPLED] if isinstance(item, dict)]
    return list(dict.fromkeys(steps[-1].key for steps in _inner_paths(mappings, ())))


def _json_in(file: Path, settings: DataSection) -> Any:
    """Return a JSON file's value, or a list of the first values of JSON Lines, or else None."""
    kind = format_of(file, settings) if file.is_file() else None
    if kind == "json":
        value = parse_json_value("".join(lines_of(file, settings)))
    elif kind == "jsonl":
        lines = islice(filter(str.strip, lines_of(file, settings)), ROWS_SAMPLED)
        value = [row for row in map(parse_json_value, lines) if not isinstance(row, Fault)]
    else:
        return None
    return value if type(value) in (list, dict) else None


def _place_at(value: Any, steps: Steps) -> _Place:
    rows = list(rows_at(value, steps)) if steps else value
    found = values_at(value, steps)
    items = [item for part in found for item in (part if isinstance(part, list) else [part])]
    samples = (whole[:: max(1, len(whole) // ROWS_SAMPLED)] for whole in (rows, items))
    return _Place(steps, len(rows), *samples)


def _best_place(places: list[_Place], target: str) -> _Place | None:
    """Return the outermost rows that have the target, unless each of them is a whole class."""

    def rank(place: _Place) -> tuple[bool, ...]:
        name, _ = place.split() or ("", ())
        return name != "train", any(step.key == EVERY_KEY for step in place.steps), bool(name)

    def outermost(some: list[_Place]) -> _Place:
        return min(some, key=lambda place: (*rank(place), len(place.steps), -place.size))

    def inside(outer: _Place) -> list[_Place]:
        return [p for p in fitting if p.steps[: len(outer.steps)] == outer.steps]

    if not (fitting := [place for place in places if place.has(target)]):
        # The rows are lists, or stand under their label.
        nameless = [p for p in places if isinstance(p.rows[0], list) or KEY_COLUMN in _keys_of(p)]
        return min(nameless, key=lambda place: (*rank(place), -place.size), default=None)
    if owners := [p for p in fitting if any(_cell_of(item, target) for item in p.items)]:
        best = outermost(owners)
        labels = [_cell_of(row, target) for row in best.rows]
        if all(isinstance(label, str) for label in labels) and len(set(labels)) == len(labels):
            texts = [p for p in inside(best) if p.has_prose or _has_fragments(p, fitting)]
            return max([best, *texts], key=lambda place: place.size)
        # Votes or attributes, with nothing else to read, are a part of the row that holds them.
        is_signed = not _keys_of(best).isdisjoint(RATER_KEYS) and not best.has_prose
        has_more = any(fold(column.name) != fold(target) for column in best.texts())
        if best is outermost(fitting) or (has_more and not is_signed):
            return best
    best = outermost(fitting)
    return next((place for place in inside(best) if place.has_prose), best)


def _keys_of(place: _Place) -> set[str]:
    return {key for row in place.rows if isinstance(row, dict) for key in row}


def _has_fragments(place: _Place, others: list[_Place]) -> bool:
    """Return whether each item lists the parts of one text, as Dialogflow's phrases do."""
    inner = (other for other in others if other.steps[:-1] == place.steps and other.steps)
    return any(not p.has_prose and any(c.mean_words > 1.5 for c in p.texts()) for p in inner)


def _cell_of(row: Any, target: str) -> Any:
    """Return a row's value for a target, or None. 0 and false come as texts."""
    keys = [key for key in row if fold(key) == fold(target)] if isinstance(row, dict) else []
    cell = row[keys[0]] if keys else None
    return as_text(cell) if isinstance(cell, int | float) else cell


def _nesting_of(
    place: _Place, others: list[_Place], file: Path, targets: Sequence[str], settings: DataSection
) -> Nesting:
    def named(steps: Steps) -> Path:
        return file.with_name(f"{file.name}#{spell_path(steps)}") if steps else file

    nesting, split = Nesting({"train": named(place.steps)}), place.split()
    for other in others if split and split[0] == "train" else []:
        if (side := other.split()) and split and side[1] == split[1] and other.size:
            nesting.sets.setdefault(side[0], named(other.steps))
    first = next(iter(place.rows), None)
    if isinstance(first, list):
        cells = [[cell for cell in row if not isinstance(cell, dict)] for row in place.rows]
        if not settings.columns and len(cells[0]) > 1:
            nesting.keys["columns"] = names_for_columns(cells, targets)
    elif isinstance(first, dict) and KEY_COLUMN in first and not place.has(targets[0]):
        nesting.keys["paths"] = {targets[0]: KEY_COLUMN}
    return nesting


def names_for_columns(rows: list[list[Any]], targets: Sequence[str]) -> list[str]:
    """Name columns that have no header. The longest is the text, and the plainest a target."""
    columns = [Column("", list(cells)) for cells in zip(*rows, strict=False)]
    names = [f"column{number + 1}" for number in range(len(columns))]
    text = max(columns, key=lambda column: sum(map(len, column.texts)))
    names[columns.index(text)] = "text"
    others = sorted((c for c in columns if c is not text), key=lambda column: column.variety)
    for column, target in zip(others, targets, strict=False):
        names[columns.index(column)] = target
    return names


def path_to_a_missing_target(sample: Table, target: str) -> str | None:
    """Return the path to a key of this name inside another column, if there is one."""
    rows = _as_mappings(sample)
    paths = (steps for steps in _inner_paths(rows, ()) if fold(steps[-1].key) == fold(target))
    by_people = (steps for steps in paths if steps[0].key not in _OF_A_MODEL)
    return next(map(spell_path, sorted(by_people, key=len)), None)


def paths_into_a_target(target: Column, start: Steps) -> dict[str, str]:
    """Return the path to the label inside a target's cells, and for a chat that to its text."""
    cells = [cell for cell in target.structures[:ROWS_SAMPLED] if cell]
    items = [i for cell in cells for i in (cell if isinstance(cell, list) else [cell])]
    records = [item for item in items if isinstance(item, dict)]
    if turns := _chat_paths(records, start):
        return dict(zip(("text", target.name), turns, strict=True))
    if any(record.get("status") == "submitted" for record in records):  # as Argilla marks them
        start = (*start[:-1], start[-1]._replace(picks=("status=submitted",)))

    def rank(steps: Steps) -> tuple[int, int, int]:
        key = steps[-1].key
        return (_LABEL_KEYS.index(key) if key in _LABEL_KEYS else len(_LABEL_KEYS)), len(steps), 0

    fitting = []
    for steps in _inner_paths(records, ()):
        column = Column(steps[-1].key, [cell_at(cell, steps) for cell in cells])
        is_about_the_vote = steps[-1].key in (*RATER_KEYS, "status") or column.is_named_as_id
        if len(column.counts) > 1 and not (column.structure or is_about_the_vote):
            fitting.append(steps)
    best = min(fitting, key=rank, default=None)
    is_clear = best and (best[-1].key in _LABEL_KEYS or len(fitting) == 1)
    return {target.name: spell_path((*start, *best))} if best and is_clear else {}


def _chat_paths(turns: list[dict[str, Any]], start: Steps) -> tuple[str, str] | None:
    """Return the paths to what a user says in a chat, and to its last answer."""
    for key in _SPEAKER_KEYS:
        speakers = {as_text(turn.get(key)).casefold() for turn in turns}
        asker, answerer = (
            next(filter(speakers.__contains__, n), "") for n in (_ASKERS, _ANSWERERS)
        )
        if asker and answerer:
            inner = [
                steps for steps in _inner_paths(turns, ()) if steps[-1].key not in (key, "type")
            ]
            said = max(inner, key=lambda steps: _characters_at(turns, steps), default=())
            picks = (f"{key}={asker}",), (f"{key}={answerer}", "-1")
            question, answer = ((*start[:-1], start[-1]._replace(picks=p), *said) for p in picks)
            return spell_path(question), spell_path(answer)
    return None


def _characters_at(mappings: list[dict[str, Any]], steps: Steps) -> int:
    return sum(len(value) for value in values_at(mappings, steps) if isinstance(value, str))


def paths_to_texts(sample: Table, taken: Sequence[str]) -> dict[str, str]:
    """Return a name and a path for each text that lies inside a column. `taken` paths are not."""
    rows, names = _as_mappings(sample), set(map(fold, sample.header))
    used = [tuple(step.key for step in parse_path(path)) for path in taken]
    found: dict[str, str] = {}
    for steps in _inner_paths(rows, ()):
        keys = tuple(step.key for step in steps)
        if len(steps) == 1 or any(keys[: len(other)] == other for other in used):
            continue
        if Column(keys[-1], [cell_at(row, steps) for row in rows]).is_text:
            name = keys[-1] if fold(keys[-1]) not in names else "_".join(keys)
            names.add(fold(name))
            found[name] = spell_path(steps)
    return found


def _as_mappings(sample: Table) -> list[dict[str, Any]]:
    rows = islice(zip(*sample.columns, strict=True), ROWS_SAMPLED)
    return [dict(zip(sample.header, map(parse_cell, cells), strict=True)) for cells in rows]


def _inner_paths(
    mappings: list[dict[str, Any]], path: Steps, *, through_lists: bool = True
) -> Iterator[Steps]:
    """Yield the path of every key in some mappings, and of those in the mappings that they hold."""
    keys = list(dict.fromkeys(key for mapping in mappings for key in mapping))
    for key in keys if not path or (len(keys) <= _MOST_KEYS and len(path) < _DEEPEST) else []:
        yield (*path, Step(key))
        values = (mapping.get(key) for mapping in mappings)
        items = (i for v in values for i in (v if isinstance(v, list) and through_lists else [v]))
        inner = [item for item in islice(items, ROWS_SAMPLED) if isinstance(item, dict)]
        yield from _inner_paths(inner, (*path, Step(key)), through_lists=through_lists)
