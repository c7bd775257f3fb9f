"""Test scores and times on the public data sets: classical, default, `auto` and pretrained."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import classical, documents
from benchmarks.common import dataset, machine, parser_for
from learningmachine.config.loader import load_config
from learningmachine.datasets.catalog import catalog

CONFIGS = {config: name for name, entry in catalog().items() for config in entry.configs}
METRICS = {
    "banking77": "accuracy",
    "sst2": "accuracy",
    "nusax_javanese": "accuracy",
    **dict.fromkeys(documents.TRAINING_ROWS, "accuracy"),
    "sick": "accuracy",
    "sick_relatedness": "pearson",
    "stsb": "pearson",
    "goemotions": "macro_f1",
    "conll2003": "span_f1",
    "wnut17": "span_f1",
    "genia": "span_f1",
    "snips": "slots.span_f1",
    "xquad_en": "f1",
    "scan": "exact_match",
    "sigmorphon2017_german": "exact_match",
    "sigmorphon2020_g2p_fre": "exact_match",
}
AUTO_SECONDS = {"nusax_javanese": 60, "goemotions": 600, "conll2003": 600}
AUTO_SECONDS |= dict.fromkeys(["banking77", *documents.TRAINING_ROWS], 120)
AUTO_SECONDS |= dict.fromkeys(["sst2", "sick", "stsb"], 240) | dict.fromkeys(
    ["wnut17", "genia"], 300
)


def cell(config: Path, column: str, seeds: int) -> str:
    """The mean score, its range over the seeds, and the seconds of one whole command."""
    started, metric = os.times(), METRICS[config.stem]
    if column == "classical":
        score = classical.score(load_config(config))
        return f"{100 * score:.1f} ({_seconds(started, 1)})" if score else ""
    if column != "default" and metric == "exact_match":
        return ""  # these are tasks on characters and made-up commands
    command = [sys.executable, "-m", "learningmachine", "train", "--conf", str(config), "--force"]
    command += ["--set", "data.keep_seen=true"]  # as the published and classical scores do
    if column == "auto":
        if config.stem not in AUTO_SECONDS:
            return ""
        command += ["--auto", str(AUTO_SECONDS[config.stem])]
    elif column != "default":
        command += ["--set", f"template={column}"]
    runs = [
        json.loads(subprocess.check_output([*command, "--set", f"training.seed={seed}"]))["test"]
        for seed in range(seeds)
    ]
    scores = [100 * run[metric] for run in runs]
    notes = [f"{min(scores):.1f} to {max(scores):.1f}"] * (seeds > 1)
    notes += [f"ECE {statistics.mean(run['ece'] for run in runs):.3f}"] if "ece" in runs[0] else []
    notes.append(_seconds(started, seeds))
    return f"{statistics.mean(scores):.1f} ({', '.join(notes)})"


def _seconds(started: os.times_result, runs: int) -> str:
    *working, wall = ((now - then) / runs for now, then in zip(os.times(), started, strict=True))
    return f"{wall:.0f} s, {sum(working):.0f} core-seconds"


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--configs", nargs="+", choices=METRICS, default=list(METRICS))
    columns = ["classical", "default", "auto", "pretrained"]
    parser.add_argument("--columns", nargs="+", default=columns, help="these, or any template")
    parser.add_argument("--seeds", type=int, default=1, help="runs of ours, from seed 0 on")
    parser.add_argument("--corpora", type=Path, help="NLTK's, for the sets of long documents")
    options = parser.parse_args()

    print(f"{machine()}; seeds 0 to {options.seeds - 1}\n")
    print(
        f"| Set | Metric | {' | '.join(options.columns)} |\n{'|---' * (2 + len(options.columns))}|"
    )
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.configs:
            if name in CONFIGS:
                config = dataset(CONFIGS[name], scratch, options.source) / f"{name}.yaml"
            elif options.corpora:
                config = documents.write(name, options.corpora, scratch)
            else:
                continue
            cells = (cell(config, column, options.seeds) for column in options.columns)
            print(f"| {name} | {METRICS[name]} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
