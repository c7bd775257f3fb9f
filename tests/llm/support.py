"""A config with an LLM, and a mock that knows the sample's labels."""

import json
from pathlib import Path

from tests.support import sample, write

ROWS = sample("classification").drop_duplicates("text")
INTENTS = dict(zip(ROWS.text, ROWS.intent, strict=True))
LABELS = sorted(set(ROWS.intent))


def truth(text):
    return {"label": INTENTS[text]}


def config(url, calls=60, *, data=None, llm=None, rows=ROWS[:150], **keys):
    """The path of a config whose student needs no download."""
    write("texts.tsv", rows[["text"]])
    task = {"problem": "classification", "inputs": ["text"], "output": "run"}
    task |= {"target": {"column": "intent", "labels": LABELS}, "template": "ngram_linear"}
    task["data"] = {"unlabelled": "texts.tsv"} | (data or {})
    task["llm"] = {"url": url, "model": "teacher", "max_calls": calls} | (llm or {})
    return write("model.json", task | keys)


def logged(do="reply"):
    lines = map(json.loads, Path("run/llm_answers.jsonl").read_text().splitlines())
    return [line for line in lines if line.get("do") == do]


def taught():
    return list(map(json.loads, Path("run/train.model-labelled.jsonl").read_text().splitlines()))


def metrics():
    return json.loads(Path("run/metrics.json").read_text())
