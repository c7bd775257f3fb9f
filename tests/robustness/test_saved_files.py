"""A file as people save it means the same to every command that reads it."""

import csv
import json
import re
import unicodedata
from pathlib import Path

import pytest
import yaml

from tests.support import ROOT, config_for, read_tsv, sample, weight_bytes, write

pytestmark = pytest.mark.slow

TEACHER = ROOT / "tests" / "promises" / "version_1" / "classification"
ODD_TEXTS = ["NA", "null", "007", "", "café crème", "a, b; c", 'say "hi" now', "日本 の 天気"]
ROWS = sample("classification")[["text", "intent"]][:40].reset_index(drop=True)
ROWS.loc[: len(ODD_TEXTS) - 1, "text"] = ODD_TEXTS
CLEAN = "text\tintent\n" + "".join(f"{text}\t{label}\n" for text, label in ROWS.to_numpy())

SAVED = {
    "windows": ("\ufeff" + CLEAN.replace("\n", "\r\n")).rstrip(),
    "semicolons": ROWS.to_csv(sep=";", index=False),
    "commas": ROWS.to_csv(index=False),
    "title and empty cells": "Requests\t\t\n\n" + CLEAN.replace("\n", "\t\t\n") + "\t\t\t\n\n",
    "other header": ROWS[["intent", "text"]].to_csv(
        sep="\t", index=False, header=[" Intent", "TEXT "]
    ),
    "all quoted": ROWS.to_csv(sep="\t", index=False, quoting=csv.QUOTE_ALL),
    "spaced labels": CLEAN[:-1] + " \n",
    "decomposed": unicodedata.normalize("NFD", CLEAN),
}
BROKEN = {
    "data.encoding": CLEAN.encode("cp1252", "replace"),
    r"rows.tsv:42: this row has 3 cells": CLEAN + "a\tb\tc\n",
    r"rows.tsv:42: a quote opens": ROWS.to_csv(index=False) + '"a,b\n',
    '"text"( appears 2 times|: another column has the same name)': ROWS.assign(Text="x").to_csv(
        index=False
    ),
}
COMMANDS = {
    "train": "train --conf m.json --force",
    "check": "check --conf m.json",
    "tune": "tune --conf m.json --trials 1 --force",
    "distill": f"distill --conf m.json --teacher {TEACHER} --unlabelled rows.tsv --force",
    "folds": "train --conf m.json --folds 2 --force",
    "init": "init rows.tsv --target intent --force",
    "test": f"test --model {TEACHER} --data rows.tsv --json",
    "predict": f"predict --model {TEACHER} --data rows.tsv --out out.tsv",
}


@pytest.fixture(autouse=True)
def config():
    bag = [{"layer": "NGramBag", "dim": 4, "characters": []}]
    keys = config_for("classification", data={"train": "rows.tsv"}, architecture=bag)
    write("m.json", keys)
    return keys


def outcome(cli, command, content):
    write("rows.tsv", content)
    result = cli(*COMMANDS[command].split())
    assert result.status == 0, result.err
    if command in ("train", "distill"):
        return weight_bytes()
    if command == "predict":
        return read_tsv("out.tsv")[["prediction", "confidence"]].to_dict()
    if command == "init":
        return json.dumps(yaml.safe_load(Path("model.yaml").read_bytes())).lower()
    if command == "check":
        return re.findall(r"[\d,]+ (?:parameters|rows)", result.out + result.err)
    return result.out


@pytest.mark.parametrize("command", COMMANDS)
def test_a_saved_table_is_as_clean(command, cli):
    expected = outcome(cli, command, CLEAN)
    assert expected
    for name, content in SAVED.items():
        assert outcome(cli, command, content) == expected, name


@pytest.mark.parametrize("command", COMMANDS)
def test_a_broken_table_gets_the_same_message(command, refused):
    for pattern, content in BROKEN.items():
        write("rows.tsv", content)
        assert re.search(pattern, refused(*COMMANDS[command].split())), pattern


@pytest.mark.parametrize("name", ["m.json", "m.yaml"])
def test_a_config_from_windows_is_as_clean(name, config, cli):
    expected = outcome(cli, "train", CLEAN)
    text = json.dumps(config, indent="\t") if name == "m.json" else yaml.safe_dump(config)
    write(name, ("\ufeff" + text.replace("\n", "\r\n")).rstrip())
    assert cli("train", "--conf", name, "--force").status == 0
    assert weight_bytes() == expected
    for command in ("check", "test --data rows.tsv", "predict --data rows.tsv", "tune --trials 1"):
        assert cli(*command.split(), "--conf", name).status == 0


def test_a_number_that_outweighs_all_others_is_named(cli):
    rows = "".join(f"review {n};{n % 5},5\n" for n in range(40))
    data = {"train": write("t.csv", f"review;stars\n{rows}A slip;450\n")}
    config = write("m.json", config_for("regression", data=data))
    fault = 't.csv:42: column "stars" holds 450, which outweighs all other rows'
    assert fault in cli("train", "--conf", config).err
    assert fault in cli("check", "--conf", config).out


def test_a_dot_among_decimal_commas_is_refused_where_it_may_mark_thousands(cli, refused):
    def config(numbers):
        rows = "".join(f"a;{number}\n" for number in numbers)
        data = {"train": write("t.csv", f"review;stars\n{rows}")}
        return write("m.json", config_for("regression", data=data))

    assert "t.csv:3" in refused("train", "--conf", config(["594,5", "2.860", "3.5"]))
    assert cli("train", "--conf", config(["594.5", "2.860", "3.5"])).status == 0
