"""The commands and their flags."""

import argparse
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeAlias

from learningmachine import __version__
from learningmachine.errors import suggest
from learningmachine.limits import TOLERANCE


class _Parser(argparse.ArgumentParser):
    """A parser that answers an unknown flag with the one that was probably meant."""

    def parse_known_args(self, args: Iterable[str] | None = None, namespace: Any = None) -> Any:
        # A command's parser would hand what it does not know to the top one, which lacks its flags.
        options, unknown = super().parse_known_args(None if args is None else list(args), namespace)
        if typed := [word.partition("=")[0] for word in unknown if re.match(r"--\w", word)]:
            flags = [flag for flag in self._option_string_actions if flag != "-h"]
            self.error(f"there is no flag {typed[0]}. {suggest(typed[0], flags)}")
        return options, unknown


def command_parser() -> argparse.ArgumentParser:
    """Return the parser. Each command sets `run` to the module and function that do its work."""
    parser: argparse.ArgumentParser = _Parser(
        prog="learningmachine",
        usage="%(prog)s COMMAND ...",
        epilog="`learningmachine COMMAND --help` lists its flags.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(
        required=True, metavar="COMMAND", prog=parser.prog, help=argparse.SUPPRESS
    )
    stages = {
        "in the browser": [_add_app],
        "label": [_add_themes, _add_label, _add_audit],
        "train": [_add_init, _add_check, _add_train, _add_tune, _add_distill],
        "judge": [_add_test, _add_report, _add_compare],
        "ship": [_add_predict, _add_embed, _add_compress, _add_export, _add_serve],
        "look up and convert": [_add_zoo, _add_reference, _add_datasets, _add_convert],
    }
    lines = ["Train text models from a short config."]
    for stage, adders in stages.items():
        earlier = len(commands.choices)
        for add in adders:
            add(commands)
        added = list(commands.choices.items())[earlier:]
        lines += ["", f"{stage}:", *(f"  {name:<11}{sub.description}" for name, sub in added)]
    parser.description = "\n".join(lines)
    return parser


Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"
Flags: TypeAlias = argparse._ActionsContainer  # a parser, or a group of its flags


def _command(commands: Commands, name: str, run: str, purpose: str) -> argparse.ArgumentParser:
    """Add a command. `run` is `module:function`, or a module whose function is called `name`."""
    parser = commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
    parser.set_defaults(run=run if ":" in run else f"{run}:{name}")
    return parser


def _switch(parser: Flags, flag: str, meaning: str) -> None:
    parser.add_argument(flag, action="store_true", help=meaning)


def _option(parser: Flags, flag: str, metavar: str, meaning: str, **options: Any) -> None:
    parser.add_argument(flag, metavar=metavar, help=meaning, **options)


def _texts(parser: Flags, flag: str, metavar: str, meaning: str, *, dest: str) -> None:
    """Add a flag that takes several values, and may be repeated."""
    _option(parser, flag, metavar, meaning, dest=dest, nargs="+", action="extend", default=[])


def _path(parser: Flags, flag: str, metavar: str, meaning: str, **options: Any) -> None:
    parser.add_argument(flag, type=Path, metavar=metavar, help=meaning, **options)


def _files(parser: Flags, flag: str, meaning: str, *, required: bool = False) -> None:
    _path(parser, flag, "FILE", meaning, nargs="+", action="extend", required=required)


def _number(parser: Flags, flag: str, metavar: str, meaning: str, **options: Any) -> None:
    suffix = " (default: %(default)s)" if "default" in options else ""
    parser.add_argument(flag, metavar=metavar, help=meaning + suffix, **{"type": int, **options})


def _add_overrides(parser: argparse.ArgumentParser, example: str) -> None:
    meaning = f"change keys of the config, as in {example}"
    _texts(parser, "--set", "KEY=VALUE", meaning, dest="overrides")


def _add_model_and_data(parser: argparse.ArgumentParser, default: str, others: str = "") -> None:
    parser.set_defaults(loads_config=True)
    model = parser.add_mutually_exclusive_group(required=True)
    _path(model, "--conf", "FILE", "use the model of this config")
    _path(model, "--model", "DIR", f"use the model in this folder{others}")
    _files(parser, "--data", f"the rows; - is stdin (default: {default})")
    _add_overrides(parser, "data.encoding=cp1252")
    _add_plugins(parser)


def _add_plugins(parser: argparse.ArgumentParser) -> None:
    meaning = "run this file, whose layers or metrics the model uses"
    _option(parser, "--plugin", "FILE", meaning, dest="plugins", action="append", default=[])


def _add_target(parser: argparse.ArgumentParser, *, required: bool) -> None:
    meaning = "the column to predict; repeat it for several"
    _option(parser, "--target", "COLUMN", meaning, action="append", required=required)
    problems = ["classification", "regression", "tagging", "spans", "mrc", "seq2seq", "retrieval"]
    parser.add_argument("--problem", choices=problems, help="by default, the column tells")


def _add_themes(commands: Commands) -> None:
    parser = _command(commands, "themes", "cli.themes_command", "sort texts into named groups")
    _path(parser, "data", "DATA", "the texts")
    _path(parser, "--out", "FILE", "the same rows, with their themes", required=True)
    _number(parser, "--count", "N", "how many themes (default: 30 at most)")
    _option(parser, "--input", "COLUMN", "default: the one with the most words")
    _path(parser, "--page", "FILE", "also write a web page of the themes")
    _option(parser, "--model", "NAME", "an encoder, or ngrams (default: by the language)")
    _add_llm(parser, "for better names, send some texts of each theme")
    _switch(parser, "--force", "replace --out")
    _add_raw(parser)
    _add_overrides(parser, "data.encoding=cp1252")


def _add_app(commands: Commands) -> None:
    parser = _command(commands, "app", "cli.app_commands", "go from a table to a model, in pages")
    meaning = "the only place that it reads and writes; default: the current folder"
    _path(parser, "folder", "FOLDER", meaning, nargs="?", default=Path())
    _number(parser, "--port", "N", "with 0, any that is free", default=8001)
    _add_llm(parser, "let themes and configs send texts")


def _add_label(commands: Commands) -> None:
    parser = _command(commands, "label", "cli.app_commands", "label texts in the browser")
    _path(parser, "data", "DATA", "the texts; it is never written")
    _option(parser, "--target", "COLUMN", "the column to fill in", required=True)
    _option(parser, "--labels", "A,B,C", "those to start with")
    parser.add_argument("--problem", choices=["classification", "spans"], help="default: classes")
    _switch(parser, "--multi-label", "a text may have several")
    _option(parser, "--input", "COLUMN", "default: the one with the most words")
    _path(parser, "--review", "FILE", "go through `audit`'s suspects")
    _path(parser, "--check-llm", "RUN", "go through a sample of an LLM's answers in a run or log")
    _path(parser, "--out", "FILE", "default: beside DATA")
    _path(parser, "--log", "FILE", "the answers; default: beside DATA")
    _switch(parser, "--force", "replace an --out that was edited")
    _add_raw(parser)
    _number(parser, "--port", "N", "with 0, any that is free", default=8001)
    _add_overrides(parser, "template=linear")


def _add_init(commands: Commands) -> None:
    parser = _command(commands, "init", "cli.preparation", "write a config for a table")
    _path(parser, "data", "DATA", "the table")
    _add_target(parser, required=True)
    _path(parser, "--out", "FILE", "default: model.yaml", default=Path("model.yaml"))
    _switch(parser, "--force", "replace that file")
    _add_overrides(parser, "data.encoding=cp1252")


def _add_check(commands: Commands) -> None:
    parser = _command(
        commands, "check", "cli.preparation", "look for faults in a config and its data"
    )
    parser.set_defaults(loads_config=True)
    _add_conf(parser)
    _add_overrides(parser, "training.epochs=3")


def _add_train(commands: Commands) -> None:
    parser = _command(commands, "train", "cli.training", "train a model")
    parser.set_defaults(loads_config=True)
    source = parser.add_mutually_exclusive_group(required=True)
    _path(source, "--conf", "FILE", "the config")
    _files(source, "--data", "tables, to train on as `init` proposes for the first")
    _add_target(parser, required=False)
    _add_run_flags(parser)
    _number(parser, "--auto", "SECONDS", "try many models, and keep the best", type=float)
    _number(parser, "--folds", "K", "cross-validate on K parts of train")


def _add_report(commands: Commands) -> None:
    parser = _command(commands, "report", "cli.reports", "write the page of a run, or compare runs")
    _path(parser, "runs", "RUN", "run folders", nargs="+")
    _path(parser, "--out", "FILE", "default: RUN/report.html, or comparison.html")


def _add_compare(commands: Commands) -> None:
    parser = _command(commands, "compare", "cli.reports", "test whether one model beats another")
    _path(parser, "models", "MODEL", "the one in use, and then the new one", nargs=2)
    meaning = "labelled rows; those that either was trained on are left out"
    _files(parser, "--data", meaning, required=True)
    _option(parser, "--metric", "NAME", "default: the first model's first")
    _switch(parser, "--json", "print one JSON object")
    _path(parser, "--out", "PAGE", "also write a page, with rows")
    _add_overrides(parser, "data.encoding=cp1252")
    _add_plugins(parser)


def _add_audit(commands: Commands) -> None:
    parser = _command(commands, "audit", "cli.preparation", "find the labels that are likely wrong")
    parser.set_defaults(loads_config=True)
    _add_conf(parser)
    _path(parser, "--out", "FILE", "a table, such as suspects.xlsx", required=True)
    _number(parser, "--folds", "K", "train so many times", default=5)
    _switch(parser, "--force", "replace that file")
    _add_raw(parser)
    _add_overrides(parser, "template=linear")


def _add_tune(commands: Commands) -> None:
    parser = _command(commands, "tune", "cli.training", "search for a config's best settings")
    _add_conf(parser)
    _add_overrides(parser, "training.epochs=3")
    _number(parser, "--trials", "N", "stop when the study has so many")
    _number(parser, "--seconds", "S", "stop after so much time", type=float)
    _path(parser, "--output", "DIR", "the run folder, for the study")
    _switch(parser, "--force", "start the study afresh")


def _add_conf(parser: argparse.ArgumentParser) -> None:
    _path(parser, "--conf", "FILE", "the config", required=True)


def _add_distill(commands: Commands) -> None:
    parser = _command(commands, "distill", "cli.training", "train a small model from a large one")
    _path(parser, "--teacher", "DIR", "the large model", required=True)
    _files(parser, "--unlabelled", "more rows, for it to label")
    _add_plugins(parser)
    _add_conf(parser)
    _add_run_flags(parser)


def _add_run_flags(parser: argparse.ArgumentParser) -> None:
    _add_overrides(parser, "training.epochs=3")
    _path(parser, "--output", "DIR", "the run folder")
    earlier = parser.add_mutually_exclusive_group()
    _switch(earlier, "--force", "replace the run in that folder")
    meaning = "go on from its latest checkpoint, or from the one with this name or path"
    _option(earlier, "--resume", "CHECKPOINT", meaning, nargs="?", const=True, default=False)
    _option(parser, "--devices", "N", "use N GPUs, or N processes on a CPU", type=int, default=1)


def _add_test(commands: Commands) -> None:
    parser = _command(commands, "test", "cli.inference", "score a model on labelled rows")
    _add_model_and_data(parser, "data.test")
    _add_candidates(parser)
    meaning = "default: those that the model was trained with"
    _texts(parser, "--metric", "NAME", meaning, dest="metrics")
    _switch(parser, "--json", "print the scores as one JSON object")


def _add_predict(commands: Commands) -> None:
    parser = _command(commands, "predict", "cli.inference", "add predictions to rows")
    _add_model_and_data(parser, "data.predict")
    _add_candidates(parser)
    meaning = "a .tsv, .csv, .jsonl, .json, .conll, .conllu, .xlsx or .parquet file"
    _option(parser, "--out", "FILE", meaning, default="-")
    parser.add_argument(
        "--format",
        choices=["tsv", "csv", "jsonl", "json", "conll", "conllu"],
        help="the format of stdout, where rows go without --out (default: tsv)",
    )
    _switch(parser, "--probabilities", "add that of every class, or of every token")
    _number(parser, "--top-k", "K", "give the K likeliest classes or candidates")
    _switch(parser, "--entities", "tagging: add the spans, with their offsets")
    _switch(parser, "--tokenize", "tagging: take every text for raw text")
    _switch(parser, "--pretokenized", "tagging: cut every text only at its spaces")
    _switch(parser, "--explain", "add the words that drove the class or value")
    _switch(parser, "--novelty", "add how unlike the training data each row is")
    _number(parser, "--beam-size", "N", "seq2seq: search with N beams")
    _number(parser, "--workers", "N", "predict in N processes", default=1)
    _add_raw(parser)
    _add_cascade(parser)


def _add_llm(parser: argparse.ArgumentParser, purpose: str) -> None:
    _option(parser, "--ask-llm", "URL", f"{purpose} to the chat API at this address")
    _option(parser, "--llm-model", "NAME", "the LLM's name there")


def _add_cascade(parser: argparse.ArgumentParser) -> None:
    _add_llm(parser, "send the rows that the model does not accept")
    _number(parser, "--ask-below", "P", "send those with a lower confidence instead", type=float)
    _number(parser, "--max-calls", "N", "make no more calls to the LLM")


def _add_raw(parser: argparse.ArgumentParser) -> None:
    _switch(parser, "--raw", "in CSV, put no ' before cells that look like formulas")


def _add_candidates(parser: argparse.ArgumentParser) -> None:
    _files(parser, "--candidates", "retrieval: search these, in place of the model's own")


def _add_embed(commands: Commands) -> None:
    parser = _command(commands, "embed", "cli.inference", "add each row's vector")
    _add_model_and_data(parser, "data.predict", ", or the encoder of this name on the hub")
    _option(parser, "--out", "FILE", "a table, or a .npy file for the matrix alone", default="-")
    _switch(parser, "--as-candidates", "read the texts as retrieval's candidates")
    _option(parser, "--input", "COLUMN", "an encoder's texts (default: the column with most words)")
    numbers = ["int8", "bfloat16", "float32"]
    _option(
        parser,
        "--precision",
        "NAME",
        f"for an encoder: {', '.join(numbers)} (default: the fastest)",
        choices=numbers,
    )


def _add_compress(commands: Commands) -> None:
    parser = _command(commands, "compress", "cli.deployment", "make a model smaller")
    _add_model_and_copy(parser, "model")
    _number(parser, "--megabytes", "N", "prune words and n-grams until it is so small", type=float)
    _add_tolerance(parser)


def _add_export(commands: Commands) -> None:
    parser = _command(
        commands, "export", "cli.deployment", "write a model as ONNX, or for a library"
    )
    _add_model_and_copy(parser, "export")
    formats = ["onnx", "mlflow", "transformers"]
    parser.add_argument("--format", choices=formats, default="onnx", help="default: onnx")
    _switch(parser, "--int8", "compute in 8 bits, if the score holds")
    _add_tolerance(parser)


def _add_model_and_copy(parser: argparse.ArgumentParser, copy: str) -> None:
    _path(parser, "--model", "DIR", "a trained model", required=True)
    _path(parser, "--out", "DIR", "a new folder", required=True)
    _switch(parser, "--force", f"replace the {copy} in that folder")
    _add_plugins(parser)


def _add_tolerance(parser: argparse.ArgumentParser) -> None:
    meaning = "labelled rows to compare both models on (default: the run's validation rows)"
    _files(parser, "--data", meaning)
    meaning = f"what a first metric may lose; of an error, as a share (default: {TOLERANCE})"
    _number(parser, "--tolerance", "N", meaning, type=float)


def _add_serve(commands: Commands) -> None:
    parser = _command(commands, "serve", "cli.deployment", "answer over HTTP")
    parser.epilog = "If LEARNINGMACHINE_TOKEN is set, requests need it as their bearer token."
    _path(parser, "--model", "DIR", "a model or an export", required=True)
    parser.add_argument("--host", default="127.0.0.1", help="default: %(default)s")
    _switch(parser, "--no-token", "let anyone ask, on a --host that others can reach")
    _number(parser, "--port", "N", "with 0, any that is free", default=8000)
    _number(parser, "--max-bytes", "N", "of a request", default=1_000_000)
    _number(parser, "--max-rows", "N", "of a request", default=1000)
    _number(parser, "--max-queue", "N", "requests that may wait", default=256)
    meaning = "rows of several requests to predict at once; 1 turns that off"
    _number(parser, "--batch-rows", "N", meaning, default=256)
    _add_plugins(parser)
    _add_cascade(parser)


def _add_zoo(commands: Commands) -> None:
    parser = _command(
        commands, "zoo", "cli.preparation:list_templates", "list, show and copy the templates"
    )
    actions = parser.add_subparsers(metavar="ACTION")
    _command(actions, "list", "cli.preparation:list_templates", "list the templates")
    show = _command(actions, "show", "cli.preparation:show_template", "print a template")
    show.add_argument("name", metavar="NAME")
    copy = _command(
        actions, "copy", "cli.preparation:copy_template", "copy a template and its sample data"
    )
    copy.add_argument("name", metavar="NAME")
    _path(copy, "--out", "DIR", "where to write (default: here)", default=Path())


def _add_datasets(commands: Commands) -> None:
    parser = commands.add_parser("datasets", description="list and download public data sets")
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    _command(actions, "list", "cli.preparation:list_datasets", "list the data sets")
    get = _command(
        actions, "get", "cli.preparation:get_dataset", "write a data set's tables and a config"
    )
    get.add_argument("name", metavar="NAME")
    _path(get, "--from", "DIR", "take the raw files from here", dest="source")
    _path(get, "--out", "DIR", "where to write (default: data/NAME)")


def _add_convert(commands: Commands) -> None:
    parser = _command(
        commands, "convert", "neuronblocks.commands", "rewrite a NeuronBlocks config as one of ours"
    )
    _path(parser, "--conf", "FILE", "their config", required=True)
    _path(parser, "--out", "FILE", "a .yaml or .json file (default: stdout)")
    _switch(parser, "--force", "replace that file")


def _add_reference(commands: Commands) -> None:
    _command(commands, "schema", "cli.preparation", "print the JSON Schema of a config")
    layers = _command(commands, "layers", "cli.preparation", "list the layers, or describe one")
    layers.add_argument("name", nargs="?", metavar="NAME")
