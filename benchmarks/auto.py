"""`auto`: its scores by time, how far they vary from run to run, and whether it ends in time.

Each run has a cache that knows the encoders, as after their download, but none of the texts.
"""

import argparse
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.commands import Ran, add_earlier, busy, ours
from benchmarks.common import dataset, machine, parser_for
from benchmarks.quality import AUTO_SECONDS, METRICS
from learningmachine import model_zoo

SETS = ["banking77", "sst2", "stsb", "conll2003", "wnut17"]
ENCODERS = ["sentence-transformers/all-MiniLM-L6-v2", "intfloat/e5-small-v2"]
_LARGE, _COPIES = "sst2_large", 40
DEADLINES = [
    *(("nusax_javanese", 5), ("banking77", 5), ("stsb", 5), ("sst2", 10), ("goemotions", 20)),
    *(("banking77", 20), (_LARGE, 30), ("wnut17", 15), ("conll2003", 20), ("genia", 30)),
    *(("scan", 45), ("stsb", 45), ("xquad_en", 60), ("conll2003", 60)),
]
"""A set and its seconds."""


class Bench:
    """Runs searches in a scratch folder."""

    def __init__(self, scratch: str, options: argparse.Namespace) -> None:
        self._scratch, self.options = scratch, options
        self._primed = Path(scratch, "primed")
        samples = Path(model_zoo.__file__).parent / "samples" / "faq.tsv"
        for encoder in ENCODERS:
            ours("embed", "--model", encoder, "--data", samples, cache=self._primed)

    def search(self, name: str, seconds: float, checkout: Path | None = None) -> Ran:
        """Run `auto` on a set. Like the published scores, ours count test rows that train has."""
        cache, run = Path(self._scratch, "cache"), Path(self._scratch, "run")
        for folder in (cache, run):
            shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(self._primed, cache)
        flags = ["--conf", self._config_of(name), "--auto", seconds, "--output", run]
        flags += [] if checkout else ["--set", "data.keep_seen=true"]
        return ours("train", *flags, cache=cache, checkout=checkout)

    def _config_of(self, name: str) -> Path:
        """Return a public set's config, or that of many copies of SST-2, whose score is void."""
        public = name.removesuffix("_large")
        folder = dataset(public, self._scratch, self.options.source)
        if name != _LARGE:
            return folder / f"{public}.yaml"
        header, rows = (folder / "train.tsv").read_text(encoding="utf-8").split("\n", 1)
        (folder / "large.tsv").write_text(f"{header}\n{rows * _COPIES}", encoding="utf-8")
        config = folder / "large.yaml"
        config.write_text((folder / "sst2.yaml").read_text().replace("train.tsv", "large.tsv"))
        return config


def cell(name: str, ran: Ran) -> str:
    """Return a search's test score and its seconds."""
    metrics = ran.metrics
    sample = f", on {metrics['test_sample']['rows']:,} rows" if "test_sample" in metrics else ""
    score = metrics["test"][METRICS[name.removesuffix("_large")]]
    return f"{100 * score:.1f} ({ran.seconds:.1f} s{sample})"


def scores(bench: Bench) -> Iterator[str]:
    """The test scores with shares of each set's usual time."""
    earlier, shares = bench.options.earlier, bench.options.shares
    columns = [*(["Earlier"] if earlier else []), *(f"{share:.2g} of the time" for share in shares)]
    yield f"| Set | Seconds | {' | '.join(columns)} |\n{'|---' * (2 + len(columns))}|"
    for name in bench.options.sets:
        seconds = AUTO_SECONDS[name]
        runs = [bench.search(name, seconds, earlier)] if earlier else []
        runs += [bench.search(name, round(share * seconds)) for share in shares]
        yield f"| {name} | {seconds} | {' | '.join(cell(name, ran) for ran in runs)} |"


def steadiness(bench: Bench) -> Iterator[str]:
    """Five runs of one command, two of them beside a busy process."""
    yield f"| Set | Seconds | Idle | Idle | Idle | Busy | Busy |\n{'|---' * 7}|"
    for name in bench.options.sets:
        seconds, cells = round(bench.options.shares[0] * AUTO_SECONDS[name]), []
        for rivals in (0, 0, 0, 1, 1):
            with busy(rivals):
                cells.append(cell(name, bench.search(name, seconds)))
        yield f"| {name} | {seconds} | {' | '.join(cells)} |"


def deadlines(bench: Bench) -> Iterator[str]:
    """Short budgets, beside a busy process."""
    yield "| Set | Seconds | Share used | Score |\n|---|---|---|---|"
    for name, seconds in map(DEADLINES.__getitem__, bench.options.runs):
        with busy(1):
            ran = bench.search(name, seconds)
        yield f"| {name} | {seconds} | {ran.seconds / seconds:.0%} | {cell(name, ran)} |"


def main() -> None:
    jobs = {job.__name__: job for job in (scores, steadiness, deadlines)}
    parser = parser_for(__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("--sets", nargs="+", choices=AUTO_SECONDS, default=SETS)
    parser.add_argument("--shares", type=float, nargs="*", default=[1 / 3, 1], help="of the time")
    parser.add_argument(
        "--runs",
        type=int,
        nargs="+",
        default=range(len(DEADLINES)),
        help="of `deadlines`, by number",
    )
    add_earlier(parser)
    options = parser.parse_args()
    print(f"{machine()}\n")
    with tempfile.TemporaryDirectory() as scratch:
        for line in jobs[options.job](Bench(scratch, options)):
            print(line, flush=True)


if __name__ == "__main__":
    main()
