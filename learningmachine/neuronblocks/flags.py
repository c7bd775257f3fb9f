"""The flags of NeuronBlocks' three scripts."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

from learningmachine import limits

SCRIPTS = ("train", "test", "predict")

_PATHS = """
    conf_path train_data_path valid_data_path test_data_path predict_data_path predict_output_path
    pretrained_emb_path pretrained_model_path previous_model_path cache_dir log_dir
"""
_SWITCHES = "force disable_log_file debug involve_all_words_in_pretrained_emb make_cache_only"
_TRUTHS = dict.fromkeys(("true", "t", "yes", "y", "1", "on"), True)
_TRUTHS |= dict.fromkeys(("false", "f", "no", "n", "0", "off", "none", ""), False)


def is_meant(arguments: Sequence[str]) -> bool:
    """Whether a command line is one for NeuronBlocks, by its flag or by its config."""
    if not arguments or arguments[0] not in SCRIPTS:
        return False
    words = [part for word in arguments for part in word.split("=", word.startswith("--"))]
    for flag, value in zip(words, [*words[1:], ""], strict=True):
        if len(flag) > len("--c") and "--conf_path".startswith(flag):
            return flag != "--conf" or _is_theirs(Path(value))
    return False


def _is_theirs(path: Path) -> bool:
    try:
        small = path.is_file() and path.stat().st_size <= limits.CONFIG_BYTES
        config = json.loads(path.read_bytes()) if small else None
    except (OSError, ValueError, RecursionError):
        return False
    return isinstance(config, dict) and bool({"tool_version", "training_params"} & config.keys())


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    """As there, a flag may be shortened, and one that is not known is passed over."""
    parser = argparse.ArgumentParser(
        prog=f"{arguments[0]}.py", description="Run a NeuronBlocks config, with its own flags."
    )
    parser.set_defaults(run=f"neuronblocks.commands:{arguments[0]}")
    our_names = {f"{arguments[0]}_data_path": ["--data"], "predict_output_path": ["--out"]}
    for name in _PATHS.split():
        parser.add_argument(
            f"--{name}", *our_names.get(name, []), metavar="PATH", required=name == "conf_path"
        )
    for name in _SWITCHES.split():
        parser.add_argument(f"--{name}", type=_truth, nargs="?", const=True, metavar="BOOL")
    parser.add_argument("--model_save_dir", "--output", metavar="PATH")
    parser.add_argument("--pretrained_emb_type", choices=["glove", "word2vec", "fasttext", ""])
    parser.add_argument("--pretrained_emb_binary_or_text", choices=["text", "binary", ""])
    parser.add_argument("--batch_size", type=int, metavar="N")
    parser.add_argument("--max_epoch", type=int, metavar="N")
    parser.add_argument("--learning_rate", type=float, metavar="RATE")
    parser.add_argument("--mode", choices=["normal", "philly"])
    parser.add_argument("--predict_mode", choices=["batch", "interactive"])
    ours = parser.add_argument_group("as for LearningMachine's own configs")
    ours.add_argument("--set", nargs="+", action="extend", default=[], metavar="KEY=VALUE")
    ours.add_argument("--resume", nargs="?", const=True, default=False, metavar="CHECKPOINT")
    ours.add_argument("--devices", type=int, default=1, metavar="N")
    options, unknown = parser.parse_known_args(arguments[1:])
    for name in ("batch_size", "max_epoch", "learning_rate"):
        if (vars(options)[name] or 0) < 0:
            parser.error(f"--{name} must not be negative.")
    options.unknown = unknown
    return options


def _truth(text: str) -> bool:
    if text.lower() not in _TRUTHS:
        raise argparse.ArgumentTypeError("write True or False.")
    return _TRUTHS[text.lower()]
