"""Students of an LLM on Banking77, whose recorded answers a mock server replays."""

import argparse
import json
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from benchmarks.common import machine, parser_for
from benchmarks.mock_llm import mock_llm
from learningmachine import LearningMachine

_SHARE_SENT, _VALIDATION_ROWS = 0.2, 3000


def _tables(source: Path) -> tuple[list[str], pd.DataFrame, pd.DataFrame]:
    """Return the labels, the pool and the test rows: every third of the recorded test file."""
    names = sorted(
        json.loads((source / "banking77/categories.json").read_bytes()), key=str.casefold
    )
    test, dev = (pd.read_csv(source / f"banking77_llm/{part}.csv") for part in ("test", "dev"))
    for table in (test, dev):
        table["intent"] = table.label.map(names.__getitem__)
        table["of_llm"] = table["gpt-label"].map(names.__getitem__)
    return names, pd.concat([test[test.index % 3 > 0], dev]), test[test.index % 3 == 0]


def students(scratch: Path, options: argparse.Namespace) -> Iterator[str]:
    """Each budget's student, beside one that learns as many random answers."""
    names, pool, test = _tables(options.source)
    recorded = dict(pd.concat([pool, test])[["text", "of_llm"]].to_numpy())
    if options.validate:  # Banking77's own training rows, for which no answer was recorded
        test = pd.read_csv(options.source / "banking77/train.csv").rename(
            columns={"category": "intent"}
        )
        test = test[~test.text.isin(pool.text)].sample(_VALIDATION_ROWS, random_state=0)
    else:
        yield f"The LLM scores {100 * (test.of_llm == test.intent).mean():.1f}.\n"
    task = {"problem": "classification", "inputs": ["text"]} | json.loads(options.keys)
    task["target"] = {"column": "intent", "labels": names}
    yield "| Calls | Random rows | Student | With a fifth sent on | Agreement | Seconds |"
    yield "|---|---|---|---|---|---|"
    with mock_llm(lambda text: {"label": recorded[text]}) as mock:
        for calls in options.calls:
            drawn = pool.sample(min(calls, len(pool)), random_state=0)
            data = {
                "train": drawn[["text"]].assign(intent=drawn.of_llm),
                "unlabelled": pool[["text"]],
            }
            plain = LearningMachine(
                task | {"template": "few_shot", "data": data, "output": scratch / "plain"}
            )
            plain.train(force=True)
            llm = {"url": mock.url, "model": "recorded", "max_calls": calls}
            data, began = {"unlabelled": pool[["text"]]}, time.perf_counter()
            student = LearningMachine(
                task | {"llm": llm, "data": data, "output": scratch / str(calls)}
            )
            agreement, seconds = (
                student.train()["agreement"]["accuracy"],
                time.perf_counter() - began,
            )
            answers = [machine.predict(test[["text"]]) for machine in (plain, student)]
            below = answers[1].confidence.quantile(0 if options.validate else _SHARE_SENT)
            answers.append(student.predict(test[["text"]], ask_llm=mock.url, ask_below=below))
            scores = [(a.prediction.to_numpy() == test.intent.to_numpy()).mean() for a in answers]
            cells = " | ".join(f"{100 * score:.1f}" for score in [*scores, agreement])
            yield f"| {calls:,} | {cells} | {seconds:.0f} |"


def main() -> None:
    """Print the table."""
    parser = parser_for(__doc__)
    parser.add_argument("--calls", type=int, nargs="+", default=[300, 1000, 3054])
    parser.add_argument(
        "--validate", action="store_true", help="score on rows to choose settings by"
    )
    parser.add_argument("--keys", default="{}", help="further keys of the config, as JSON")
    options = parser.parse_args()
    if not options.source:
        parser.error("--from must name a folder with banking77 and banking77_llm")
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        for line in students(Path(scratch), options):
            print(line, flush=True)


if __name__ == "__main__":
    main()
