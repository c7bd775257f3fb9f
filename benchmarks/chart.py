"""Draw the README's chart, from the table of few labels in docs/performance.md."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

_DOCS = Path(__file__).parents[1] / "docs"


def main() -> None:
    table = re.search(r"\| Rows a class .*?\n\n", (_DOCS / "performance.md").read_text(), re.DOTALL)
    header, _, *rows = (
        [cell.strip(" `") for cell in line.split("|")[1:-1]]
        for line in table[0].strip().split("\n")
    )
    figure, axes = plt.subplots(figsize=(6.4, 3.2), layout="constrained")
    for column, name in enumerate(header[1:], 1):
        x, y = zip(*((int(r[0]), float(r[column])) for r in rows if r[column]), strict=True)
        colour = "#2563b8" if column == 1 else "#6b7280"
        axes.plot(x, y, "o-", color=colour, linewidth=2.5 if column == 1 else 1)
        text = f"{'LearningMachine' if column == 1 else name} {y[-1]}"
        axes.annotate(text, (x[-1] + 0.25, y[-1]), color=colour, va="center")
    axes.set(xlabel="labelled rows of each of Banking77's intents", ylabel="test accuracy")
    axes.set(xticks=[int(row[0]) for row in rows], xlim=(-0.4, 13.8), ylim=(0, 100))
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(_DOCS / "few_labels.png", dpi=100)


if __name__ == "__main__":
    main()
