"""The flags of NeuronBlocks' three scripts."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

from learningmachine import limits

SCRIPTS = ("train", "test", "predict")

_PATH_FLAGS = """
    conf_path train_data_path valid_data_path test_data_path predict_data_path predict_output_path
    pretrained_emb_path pretrained_model_path previous_model_path cache_dir log_dir
"""
_SWITCHES = "force disable_log_file debug involve_all_words_in_pretrained_emb make_cache_only"
_BOOLEANS = dict.fromkeys(("true", "t", "yes", "y", "1", "on"), True)
_BOOLEANS |= dict.fromkeys(("false", "f", "no", "n", "0", "off", "none", ""), False)


def is_neuronblocks_command(arguments: Sequence[str]) -> bool:
    """Whether a command line is meant for NeuronBlocks, judging by its flags or its config."""
    if not arguments or arguments[0] not in SCRIPTS:
        return False
    words: list[str] = []
    for word in arguments:
        words += word.split("=", 1) if word.startswith("--") else [word]
    for flag, value in zip(words, [*words[1:], ""], strict=True):
        if len(flag) > len("--c") and "--conf_path".startswith(flag):
            return flag != "--conf" or _is_neuronblocks_config(Path(value))
    return False


def _is_neuronblocks_config(path: Path) -> bool:
    try:
        small = path.is_file() and path.stat().st_size <= limits.CONFIG_BYTES
        config = json.loads(path.read_bytes()) if small else None
    except (OSError, ValueError, RecursionError):
        return False
    return isinstance(config, dict) and bool({"tool_version", "training_params"} & config.keys())


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    """Parse the flags. As in NeuronBlocks, flags may be shortened, and unknown ones ignored."""
    parser = argparse.ArgumentParser(
        prog=f"{arguments[0]}.py", description="Run a NeuronBlocks config, with its own flags."
    )
    parser.set_defaults(run=f"neuronblocks.commands:{arguments[0]}")
    aliases = {f"{arguments[0]}_data_path": ["--data"], "predict_output_path": ["--out"]}
    for name in _PATH_FLAGS.split():
        parser.add_argument(
            f"--{name}", *aliases.get(name, []), metavar="PATH", required=name == "conf_path"
        )
    for name in _SWITCHES.split():
        parser.add_argument(f"--{name}", type=_parse_bool, nargs="?", const=True, metavar="BOOL")
    parser.add_argument("--model_save_dir", "--output", metavar="PATH")
    parser.add_argument("--pretrained_emb_type", choices=["glove", "word2vec", "fasttext", ""])
    parser.add_argument("--pretrained_emb_binary_or_text", choices=["text", "binary", ""])
    parser.add_argument("--batch_size", type=int, metavar="N")
    parser.add_argument("--max_epoch", type=int, metavar="N")
    parser.add_argument("--learning_rate", type=float, metavar="RATE")
    parser.add_argument("--mode", choices=["normal", "philly"])
    parser.add_argument("--predict_mode", choices=["batch", "interactive"])
    native = parser.add_argument_group("as for LearningMachine's own configs")
    native.add_argument("--set", nargs="+", action="extend", default=[], metavar="KEY=VALUE")
    native.add_argument("--resume", nargs="?", const=True, default=False, metavar="CHECKPOINT")
    native.add_argument("--devices", type=int, default=1, metavar="N")
    options, unknown = parser.parse_known_args(arguments[1:])
    for name in ("batch_size", "max_epoch", "learning_rate"):
        if (vars(options)[name] or 0) < 0:
            parser.error(f"--{name} must not be negative.")
    options.unknown = unknown
    return options


def _parse_bool(text: str) -> bool:
    if text.lower() not in _BOOLEANS:
        raise argparse.ArgumentTypeError("write True or False.")
    return _BOOLEANS[text.lower()]
