"""Race fastText, scikit-learn and spaCy: whole commands on one core. It needs Linux, and quiet."""

import json
import random
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

from benchmarks.common import dataset, machine, parser_for
from benchmarks.peers.jobs import Job, classifier_jobs, rows_of, written
from benchmarks.peers.running import Ours, Peer, peers_python, seconds_of
from learningmachine.files import remove

LINEAR, DEFAULT, FASTTEXT, SKLEARN, SPACY = "linear", "default", "fastText", "scikit-learn", "spaCy"
_COLUMNS = {"banking77": "category", "sst2": "label"}
_ROWS_TO_PREDICT, _DOCUMENTS_TO_PREDICT = 200_000, 5000
_FEW_ROWS, _QUICK_SECONDS = 100, 6
_COLOURS = {LINEAR: "#2563b8", DEFAULT: "#2563b8"}

Sides = dict[str, Ours | Peer]


class Result(NamedTuple):
    job: str
    side: str
    score: float
    training: float
    predicting: float | None
    few_rows: float | None
    megabytes: float


def race(job: Job, sides: Sides, work: Path, rounds: int) -> Iterator[Result]:
    """The sides take turns. A command that is quick runs again, and its least time counts."""
    models = {name: work / f"{job.name} {name}".replace(" ", "_") for name in sides}

    def timed(command_of: Callable[[str], list[object]]) -> dict[str, float]:
        seconds = {name: seconds_of(command_of(name)) for name in sides}
        for _ in range(rounds - 1):
            for name in [name for name in seconds if seconds[name] < _QUICK_SECONDS]:
                seconds[name] = min(seconds[name], seconds_of(command_of(name)))
        return seconds

    def afresh(name: str) -> list[object]:
        remove(models[name])  # or ours would find its rows encoded already
        return sides[name].train(job.train, models[name], job.valid)

    def predicting(rows: Path) -> dict[str, float]:
        return timed(lambda name: sides[name].predict(models[name], rows, out))

    out, training = work / "predicted.tsv", timed(afresh)
    many_rows, few_rows = {}, {}
    if job.new:
        lines = job.new.read_text("utf-8").split("\n")[: 1 + _FEW_ROWS]
        (few := work / "few.tsv").write_text("\n".join([*lines, ""]), "utf-8")
        many_rows, few_rows = predicting(job.new), predicting(few)
    for name, side in sides.items():
        seconds_of(side.predict(models[name], job.test, out))
        seconds = (training[name], many_rows.get(name), few_rows.get(name))
        yield Result(job.name, name, job.score(out), *seconds, side.megabytes(models[name]))


def jobs(
    names: list[str], source: Path | None, documents: Path | None, work: Path
) -> Iterator[Job]:
    for name in (name for name in names if name in _COLUMNS):
        folder = dataset(name, str(work), source)
        parts = [
            rows_of(folder / f"{part}.tsv", "text", _COLUMNS[name]) for part in ("train", "test")
        ]
        yield from classifier_jobs(name, *parts, _ROWS_TO_PREDICT, work)
    if documents and "documents" in names:
        random.Random(0).shuffle(rows := rows_of(documents, "text", "label"))
        parts = [rows[len(rows) // 4 :], rows[: len(rows) // 4]]
        yield from classifier_jobs("documents", *parts, _DOCUMENTS_TO_PREDICT, work)
    if "conll2003" in names:
        folder = dataset("conll2003", str(work), source)
        train, valid, test = (
            rows_of(folder / f"{part}.tsv", "tokens", "tags") for part in ("train", "valid", "test")
        )
        new = written(work / "conll.new.tsv", (row[:1] for row in train + valid + test), ("text",))
        files = [
            written(work / f"conll.{n}.tsv", rows) for n, rows in enumerate((train, test, valid))
        ]
        yield Job("conll2003", files[0], files[1], new, files[2])


def draw(results: list[Result], path: Path) -> None:
    """A panel for each set as it is."""
    names = list(dict.fromkeys(own.job for own in results if own.predicting))
    figure = Figure((3.1 * len(names), 3.1), dpi=110, layout="constrained")
    for name, axes in zip(names, figure.subplots(1, len(names), squeeze=False)[0], strict=True):
        for own in (own for own in results if own.job == name):
            place, colour = (own.training, own.score), _COLOURS.get(own.side, "#5f6b7a")
            axes.plot(*place, "o", color=colour)
            label = f"ours, {own.side}" if own.side in _COLOURS else own.side
            axes.annotate(
                label, place, (0, 6), textcoords="offset points", ha="center", color=colour
            )
        axes.set(title=name, xscale="log", xlabel="seconds to train", ylabel="test score")
        axes.set_xticks(
            [1, 3, 10, 30, 100, 300, 1000], ["1", "3", "10", "30", "100", "300", "1,000"]
        )
        seconds = [own.training for own in results if own.job == name]
        axes.set_xlim(min(seconds) / 3, max(seconds) * 3)
        axes.margins(y=0.2)
        axes.minorticks_off()
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path)


def main() -> None:
    parser, names = parser_for(__doc__), [*_COLUMNS, "documents", "conll2003"]
    parser.add_argument("--jobs", nargs="+", choices=names, default=names)
    parser.add_argument("--documents", type=Path, help="a folder of long texts for each class")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each quick command")
    parser.add_argument("--without", nargs="+", default=[], help="sides to leave out")
    parser.add_argument("--environment", type=Path, default=Path("build", "peers", "classical"))
    parser.add_argument("--chart", type=Path, help="an image to draw")
    options = parser.parse_args()

    python, results = peers_python(options.environment), []
    quick: Sides = {LINEAR: Ours("linear"), FASTTEXT: Peer("fasttext", python)}
    every = quick | {DEFAULT: Ours(), SKLEARN: Peer("sklearn", python)}
    taggers: Sides = {DEFAULT: Ours(problem="tagging"), SPACY: Peer("spacy", python)}
    print(f"{machine()}, held to one core\n")
    print(f"| Set | Side | Score | Training, s | Predicting, s | {_FEW_ROWS} rows, s | MB |")
    print(f"{'|---' * 7}|")
    with tempfile.TemporaryDirectory() as scratch:
        for job in jobs(options.jobs, options.source, options.documents, Path(scratch)):
            sides = taggers if job.valid else every if job.new else quick
            sides = {name: side for name, side in sides.items() if name not in options.without}
            for own in race(job, sides, Path(scratch), options.rounds):
                results.append(own)
                print(json.dumps(own), file=sys.stderr)
                cells = [f"{n:.1f}" if isinstance(n, float) else n or "" for n in own]
                print(f"| {' | '.join(cells)} |", flush=True)
    if options.chart:
        draw(results, options.chart)


if __name__ == "__main__":
    main()
