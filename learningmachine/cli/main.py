"""Run a command. Commands import what they need, so that `--help` is quick."""

import atexit
import gc
import importlib
import io
import os
import sys
import time
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from learningmachine.cli.parser import command_parser
from learningmachine.console import logging_to_console
from learningmachine.errors import LostProcessError, UserError, is_lack_of_memory
from learningmachine.neuronblocks import flags
from learningmachine.permissions import as_private_as

if TYPE_CHECKING:
    from learningmachine.config.config import Config

FAILED, USER_MISTAKE, INTERRUPTED, CLOSED_PIPE = 1, 2, 130, 141

_NEW_OBJECTS_A_COLLECTION = 50_000  # imports and rows make many objects, and next to no garbage


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return the exit status."""
    began = time.monotonic()
    arguments = sys.argv[1:] if arguments is None else arguments
    options = (
        flags.parse(arguments)
        if flags.is_neuronblocks_command(arguments)
        else command_parser().parse_args(arguments)
    )
    options.began = began
    if getattr(options, "auto", None) is not None:
        options.overrides.append(f"auto.seconds={options.auto:g}")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the locale may be ASCII
    gc.set_threshold(_NEW_OBJECTS_A_COLLECTION)
    atexit.register(gc.freeze)  # or Python would search all of torch for garbage as it ends
    module, function = options.run.split(":")
    try:
        with logging_to_console():
            if getattr(options, "loads_config", False):
                options.config = _config(options)
            with as_private_as(_sources(options)):
                getattr(importlib.import_module(f"learningmachine.{module}"), function)(options)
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
        place = f"{error.filename}: " if error.filename else ""
        return _fail(
            f"{place}{error.strerror or error}. Check the path, its rights and free space."
        )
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


def _config(options: Namespace) -> "Config | None":
    """It is checked before the command's own imports, so that a mistake shows at once."""
    from learningmachine.config.loader import load_config
    from learningmachine.registry import run_plugins

    run_plugins(getattr(options, "plugins", []))
    return load_config(options.conf, options.overrides) if options.conf else None


def _sources(options: Namespace) -> list[Path]:
    from learningmachine.storage.row_sources import sources_of_command

    return sources_of_command(options)


def _fail(message: str, status: int = USER_MISTAKE) -> int:
    print(f"error: {message}", file=sys.stderr)
    return status
