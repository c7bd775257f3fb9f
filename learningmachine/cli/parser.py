"""The commands and their flags."""

import argparse
from pathlib import Path
from typing import TypeAlias

from learningmachine import __version__
from learningmachine.limits import TOLERANCE


def command_parser() -> argparse.ArgumentParser:
    """Return the parser. Each command sets `run` to the module and function that do its work."""
    parser = argparse.ArgumentParser(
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
        "label": [_add_label, _add_audit],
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


def _command(commands: Commands, name: str, run: str, purpose: str) -> argparse.ArgumentParser:
    parser = commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
    parser.set_defaults(run=run)
    return parser


def _add_overrides(parser: argparse.ArgumentParser, example: str) -> None:
    parser.add_argument(
        "--set",
        dest="overrides",
        nargs="+",
        action="extend",
        default=[],
        metavar="KEY=VALUE",
        help=f"change keys of the config, as in {example}",
    )


def _add_model_and_data(parser: argparse.ArgumentParser, default: str) -> None:
    parser.set_defaults(loads_config=True)
    model = parser.add_mutually_exclusive_group(required=True)
    model.add_argument("--conf", type=Path, metavar="FILE", help="use the model of this config")
    model.add_argument("--model", type=Path, metavar="DIR", help="use the model in this folder")
    parser.add_argument(
        "--data",
        type=Path,
        nargs="+",
        metavar="FILE",
        help=f"the rows; - is stdin (default: {default})",
    )
    _add_overrides(parser, "data.encoding=cp1252")
    _add_plugins(parser)


def _add_plugins(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--plugin",
        dest="plugins",
        action="append",
        default=[],
        metavar="FILE",
        help="run this file, whose layers or metrics the model uses",
    )


def _add_target(parser: argparse.ArgumentParser, *, required: bool) -> None:
    parser.add_argument(
        "--target",
        action="append",
        required=required,
        metavar="COLUMN",
        help="the column to predict; repeat it for several",
    )
    problems = ["classification", "regression", "tagging", "spans", "mrc", "seq2seq", "retrieval"]
    parser.add_argument("--problem", choices=problems, help="by default, the column tells")


def _add_label(commands: Commands) -> None:
    parser = _command(
        commands, "label", "cli.labelling_command:label", "label texts in the browser"
    )
    parser.add_argument("data", type=Path, metavar="DATA", help="the texts; it is never written")
    parser.add_argument("--target", required=True, metavar="COLUMN", help="the column to fill in")
    parser.add_argument("--labels", metavar="A,B,C", help="those to start with")
    parser.add_argument("--problem", choices=["classification", "spans"], help="default: classes")
    parser.add_argument("--multi-label", action="store_true", help="a text may have several")
    parser.add_argument("--input", metavar="COLUMN", help="default: the one with the most words")
    parser.add_argument("--review", type=Path, metavar="FILE", help="go through `audit`'s suspects")
    parser.add_argument("--out", type=Path, metavar="FILE", help="default: beside DATA")
    parser.add_argument(
        "--log", type=Path, metavar="FILE", help="the answers; default: beside DATA"
    )
    parser.add_argument("--force", action="store_true", help="replace an --out that was edited")
    _add_raw(parser)
    parser.add_argument(
        "--port",
        type=int,
        default=8001,
        metavar="N",
        help="with 0, any that is free (default: 8001)",
    )
    _add_overrides(parser, "template=linear")


def _add_init(commands: Commands) -> None:
    parser = _command(commands, "init", "cli.preparation:init", "write a config for a table")
    parser.add_argument("data", type=Path, metavar="DATA", help="the table")
    _add_target(parser, required=True)
    parser.add_argument(
        "--out", type=Path, default=Path("model.yaml"), metavar="FILE", help="default: model.yaml"
    )
    parser.add_argument("--force", action="store_true", help="replace that file")
    _add_overrides(parser, "data.encoding=cp1252")


def _add_check(commands: Commands) -> None:
    parser = _command(
        commands, "check", "cli.preparation:check", "look for faults in a config and its data"
    )
    parser.set_defaults(loads_config=True)
    _add_conf(parser)
    _add_overrides(parser, "training.epochs=3")


def _add_train(commands: Commands) -> None:
    parser = _command(commands, "train", "cli.training:train", "train a model")
    parser.set_defaults(loads_config=True)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--conf", type=Path, metavar="FILE", help="the config")
    source.add_argument(
        "--data", type=Path, metavar="FILE", help="a table, to train on as `init` proposes"
    )
    _add_target(parser, required=False)
    _add_run_flags(parser)
    parser.add_argument(
        "--auto", type=float, metavar="SECONDS", help="try many models, and keep the best"
    )
    parser.add_argument("--folds", type=int, metavar="K", help="cross-validate on K parts of train")


def _add_report(commands: Commands) -> None:
    parser = _command(
        commands,
        "report",
        "cli.reports:report",
        "write the page of a run, or compare runs",
    )
    parser.add_argument("runs", type=Path, nargs="+", metavar="RUN", help="run folders")
    parser.add_argument(
        "--out", type=Path, metavar="FILE", help="default: RUN/report.html, or comparison.html"
    )


def _add_compare(commands: Commands) -> None:
    parser = _command(
        commands, "compare", "cli.reports:compare", "test whether one model beats another"
    )
    parser.add_argument(
        "models", type=Path, nargs=2, metavar="MODEL", help="the one in use, and then the new one"
    )
    parser.add_argument(
        "--data", type=Path, nargs="+", required=True, metavar="FILE",
        help="labelled rows; those that either was trained on are left out",
    )  # fmt: skip
    parser.add_argument("--metric", metavar="NAME", help="default: the first model's first")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--out", type=Path, metavar="PAGE", help="also write a page, with rows")
    _add_overrides(parser, "data.encoding=cp1252")
    _add_plugins(parser)


def _add_audit(commands: Commands) -> None:
    parser = _command(
        commands, "audit", "cli.preparation:audit", "find the labels that are likely wrong"
    )
    parser.set_defaults(loads_config=True)
    _add_conf(parser)
    parser.add_argument(
        "--out", type=Path, required=True, metavar="FILE", help="a table, such as suspects.xlsx"
    )
    parser.add_argument(
        "--folds", type=int, default=5, metavar="K", help="train so many times (default: 5)"
    )
    parser.add_argument("--force", action="store_true", help="replace that file")
    _add_overrides(parser, "template=linear")


def _add_tune(commands: Commands) -> None:
    parser = _command(commands, "tune", "cli.training:tune", "search for a config's best settings")
    _add_conf(parser)
    _add_overrides(parser, "training.epochs=3")
    parser.add_argument("--trials", type=int, metavar="N", help="stop when the study has so many")
    parser.add_argument("--seconds", type=float, metavar="S", help="stop after so much time")
    parser.add_argument("--output", type=Path, metavar="DIR", help="the run folder, for the study")
    parser.add_argument("--force", action="store_true", help="start the study afresh")


def _add_conf(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--conf", type=Path, required=True, metavar="FILE", help="the config")


def _add_distill(commands: Commands) -> None:
    parser = _command(
        commands, "distill", "cli.training:distill", "train a small model from a large one"
    )
    parser.add_argument(
        "--teacher", type=Path, required=True, metavar="DIR", help="the large model"
    )
    parser.add_argument(
        "--unlabelled", type=Path, nargs="+", metavar="FILE", help="more rows, for it to label"
    )
    _add_plugins(parser)
    _add_conf(parser)
    _add_run_flags(parser)


def _add_run_flags(parser: argparse.ArgumentParser) -> None:
    _add_overrides(parser, "training.epochs=3")
    parser.add_argument("--output", type=Path, metavar="DIR", help="the run folder")
    earlier = parser.add_mutually_exclusive_group()
    earlier.add_argument("--force", action="store_true", help="replace the run in that folder")
    earlier.add_argument(
        "--resume", nargs="?", const=True, default=False, metavar="CHECKPOINT",
        help="go on from its latest checkpoint, or from the one with this name or path",
    )  # fmt: skip
    parser.add_argument(
        "--devices", type=int, default=1, metavar="N", help="use N GPUs, or N processes on a CPU"
    )


def _add_test(commands: Commands) -> None:
    parser = _command(commands, "test", "cli.inference:test", "score a model on labelled rows")
    _add_model_and_data(parser, "data.test")
    _add_candidates(parser)
    parser.add_argument(
        "--metric", dest="metrics", nargs="+", action="extend", default=[], metavar="NAME",
        help="default: those that the model was trained with",
    )  # fmt: skip
    parser.add_argument("--json", action="store_true", help="print the scores as one JSON object")


def _add_predict(commands: Commands) -> None:
    parser = _command(commands, "predict", "cli.inference:predict", "add predictions to rows")
    _add_model_and_data(parser, "data.predict")
    _add_candidates(parser)
    parser.add_argument(
        "--out",
        default="-",
        metavar="FILE",
        help="a .tsv, .csv, .jsonl, .json, .conll, .conllu, .xlsx or .parquet file",
    )
    parser.add_argument(
        "--format", choices=["tsv", "csv", "jsonl", "json", "conll", "conllu"],
        help="the format of stdout, where rows go without --out (default: tsv)",
    )  # fmt: skip
    parser.add_argument(
        "--probabilities", action="store_true", help="add that of every class, or of every token"
    )
    parser.add_argument(
        "--top-k", type=int, metavar="K", help="give the K likeliest classes or candidates"
    )
    parser.add_argument(
        "--entities", action="store_true", help="tagging: add the spans, with their offsets"
    )
    parser.add_argument(
        "--tokenize", action="store_true", help="tagging: take every text for raw text"
    )
    parser.add_argument(
        "--pretokenized", action="store_true", help="tagging: cut every text only at its spaces"
    )
    parser.add_argument(
        "--explain", action="store_true", help="add the words that drove the class or value"
    )
    parser.add_argument(
        "--novelty", action="store_true", help="add how unlike the training data each row is"
    )
    parser.add_argument("--beam-size", type=int, metavar="N", help="seq2seq: search with N beams")
    _add_raw(parser)


def _add_raw(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--raw", action="store_true", help="in CSV, put no ' before cells that look like formulas"
    )


def _add_candidates(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--candidates", type=Path, nargs="+", metavar="FILE",
        help="retrieval: search these, in place of the model's own",
    )  # fmt: skip


def _add_embed(commands: Commands) -> None:
    parser = _command(commands, "embed", "cli.inference:embed", "add each row's vector")
    _add_model_and_data(parser, "data.predict")
    parser.add_argument(
        "--out", default="-", metavar="FILE", help="a table, or a .npy file for the matrix alone"
    )
    parser.add_argument(
        "--as-candidates", action="store_true", help="retrieval: read the target's column"
    )


def _add_compress(commands: Commands) -> None:
    parser = _command(commands, "compress", "cli.deployment:compress", "make a model smaller")
    _add_model_and_copy(parser, "model")
    parser.add_argument(
        "--megabytes", type=float, metavar="N", help="prune words and n-grams until it is so small"
    )
    _add_tolerance(parser)


def _add_export(commands: Commands) -> None:
    parser = _command(commands, "export", "cli.deployment:export", "write a model as ONNX")
    _add_model_and_copy(parser, "export")
    parser.add_argument("--int8", action="store_true", help="compute in 8 bits, if the score holds")
    _add_tolerance(parser)


def _add_model_and_copy(parser: argparse.ArgumentParser, copy: str) -> None:
    parser.add_argument("--model", type=Path, required=True, metavar="DIR", help="a trained model")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new folder")
    parser.add_argument("--force", action="store_true", help=f"replace the {copy} in that folder")
    _add_plugins(parser)


def _add_tolerance(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data",
        type=Path,
        nargs="+",
        metavar="FILE",
        help="labelled rows to compare both models on (default: the run's validation rows)",
    )
    parser.add_argument(
        "--tolerance",
        type=float,
        metavar="N",
        help=f"what a first metric may lose; of an error, as a share (default: {TOLERANCE})",
    )


def _add_serve(commands: Commands) -> None:
    parser = _command(commands, "serve", "cli.deployment:serve", "answer over HTTP")
    parser.epilog = "If LEARNINGMACHINE_TOKEN is set, requests need it as their bearer token."
    parser.add_argument(
        "--model", type=Path, required=True, metavar="DIR", help="a model or an export"
    )
    parser.add_argument("--host", default="127.0.0.1", help="default: %(default)s")
    parser.add_argument(
        "--no-token", action="store_true", help="let anyone ask, on a --host that others can reach"
    )
    for flag, default, meaning in (
        ("--port", 8000, "with 0, any that is free"),
        ("--max-bytes", 1_000_000, "of a request"),
        ("--max-rows", 1000, "of a request"),
        ("--max-queue", 256, "requests that may wait"),
        ("--batch-rows", 256, "rows of several requests to predict at once; 1 turns that off"),
    ):
        parser.add_argument(
            flag, type=int, default=default, metavar="N", help=f"{meaning} (default: {default})"
        )
    _add_plugins(parser)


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
    copy.add_argument(
        "--out", type=Path, default=Path(), metavar="DIR", help="where to write (default: here)"
    )


def _add_datasets(commands: Commands) -> None:
    parser = commands.add_parser("datasets", description="list and download public data sets")
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    _command(actions, "list", "cli.preparation:list_datasets", "list the data sets")
    get = _command(
        actions, "get", "cli.preparation:get_dataset", "write a data set's tables and a config"
    )
    get.add_argument("name", metavar="NAME")
    get.add_argument(
        "--from", dest="source", type=Path, metavar="DIR", help="take the raw files from here"
    )
    get.add_argument("--out", type=Path, metavar="DIR", help="where to write (default: data/NAME)")


def _add_convert(commands: Commands) -> None:
    run = "neuronblocks.commands:convert"
    parser = _command(commands, "convert", run, "rewrite a NeuronBlocks config as one of ours")
    parser.add_argument(
        "--conf", "--conf_path", type=Path, required=True, metavar="FILE", help="their config"
    )
    parser.add_argument(
        "--out", type=Path, metavar="FILE", help="a .yaml or .json file (default: stdout)"
    )
    parser.add_argument("--force", action="store_true", help="replace that file")


def _add_reference(commands: Commands) -> None:
    _command(commands, "schema", "cli.preparation:schema", "print the JSON Schema of a config")
    layers = _command(
        commands, "layers", "cli.preparation:layers", "list the layers, or describe one"
    )
    layers.add_argument("name", nargs="?", metavar="NAME")
