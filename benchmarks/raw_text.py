"""CoNLL-2003 as raw text with offsets, beside the tagger that is given its tokens."""

import csv
import json
import re
import tempfile
from pathlib import Path

from benchmarks.common import dataset, machine, parser_for
from benchmarks.quality import cell
from learningmachine.datasets.catalog import SPLITS
from learningmachine.problems.tag_schemes import spans_of

_NO_SPACE_BEFORE = re.compile(r"[,.;:!?%)]|'s|n't|'")


def as_raw(tokens: list[str], tags: list[str]) -> dict[str, object]:
    """Punctuation goes back against its word, as people write it."""
    text, edges = "", []
    for token in tokens:
        text += " " * bool(text and text[-1] not in "($" and not _NO_SPACE_BEFORE.fullmatch(token))
        edges.append((len(text), len(text := text + token)))
    spans = [[edges[s.start][0], edges[s.stop - 1][1], s.type] for s in spans_of(tags)]
    return {"text": text, "spans": spans}


def write_raw(tagged: Path, folder: Path) -> Path:
    """Write the tables and a config."""
    folder.mkdir()
    for split in SPLITS:
        lines = (tagged / f"{split}.tsv").read_text(encoding="utf-8").splitlines()
        rows = csv.DictReader(lines, delimiter="\t")
        raw = (as_raw(row["tokens"].split(), row["tags"].split()) for row in rows)
        (folder / f"{split}.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in raw))
    data = {split: f"{split}.jsonl" for split in SPLITS}
    config = {"problem": "spans", "data": data, "inputs": ["text"], "target": "spans"}
    (path := folder / "conll2003.json").write_text(json.dumps(config))
    return path


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--seeds", type=int, default=1, help="runs of each, from seed 0 on")
    options = parser.parse_args()

    print(f"{machine()}; seeds 0 to {options.seeds - 1}\n\n| Problem | Span F1 |\n|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        tagged = dataset("conll2003", scratch, options.source)
        configs = {"spans": write_raw(tagged, Path(scratch, "raw"))}
        for name, config in (configs | {"tagging": tagged / "conll2003.yaml"}).items():
            print(f"| {name} | {cell(config, 'default', options.seeds)} |", flush=True)


if __name__ == "__main__":
    main()
