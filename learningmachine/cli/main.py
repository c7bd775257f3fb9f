"""The command line's entry point. A command is imported only to run, so `--help` is quick."""

import atexit
import gc
import importlib
import io
import os
import sys
import time
from argparse import Namespace
from collections.abc import Sequence

from learningmachine.cli.parser import command_parser
from learningmachine.console import logging_to_console
from learningmachine.errors import (
    LostProcessError,
    UserError,
    explain_os_error,
    is_lack_of_memory,
    spelling_flags,
)
from learningmachine.neuronblocks import flags

FAILED, USER_MISTAKE, INTERRUPTED, CLOSED_PIPE = 1, 2, 130, 141

_NEW_OBJECTS_A_COLLECTION = 50_000  # imports and rows make many objects, and next to no garbage


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return the exit status."""
    began = time.monotonic()
    arguments = sys.argv[1:] if arguments is None else arguments
    if flags.is_neuronblocks_command(arguments):
        args = flags.parse(arguments)
    else:
        args = command_parser().parse_args(arguments)
    args.began = began
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the locale may be ASCII
    gc.set_threshold(_NEW_OBJECTS_A_COLLECTION)
    atexit.register(gc.freeze)  # or Python would search all of torch for garbage as it ends
    try:
        with logging_to_console(), spelling_flags():
            _run_command(args)
            sys.stdout.flush()
    except UserError as error:
        return _fail(str(error))
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        return _fail(
            "without torch, only an export or a linear model can be used. Run `pip install torch`."
        )
    except LostProcessError as error:
        return _fail(str(error), FAILED)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes it at exit
        return CLOSED_PIPE
    except OSError as error:
        return _fail(explain_os_error(error))
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return INTERRUPTED
    except Exception as error:
        if not is_lack_of_memory(error):
            raise
        return _fail(
            "memory has run out. Lower training.batch_size, or for long texts the input's"
            " max_length. What was saved is kept, and --resume goes on from there."
        )
    return 0


def _run_command(args: Namespace) -> None:
    """Run the plugins, load the config, and only then do the slow imports of the command."""
    from learningmachine.config.loader import load_config
    from learningmachine.registry import run_plugins

    if getattr(args, "auto", None) is not None:
        args.overrides.append(f"auto.seconds={args.auto:g}")
    run_plugins(getattr(args, "plugins", []))
    if getattr(args, "loads_config", False):
        args.config = load_config(args.conf, args.overrides) if args.conf else None
    module, function = args.run.split(":")
    getattr(importlib.import_module(f"learningmachine.{module}"), function)(args)


def _fail(message: str, status: int = USER_MISTAKE) -> int:
    print(f"error: {message}", file=sys.stderr)
    return status
