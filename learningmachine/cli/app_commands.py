"""The commands `app` and `label`, which serve pages until Ctrl-C."""

import re
from argparse import Namespace

from learningmachine.errors import import_extra
from learningmachine.llm.settings import AskLLM

_PASSED_ON = ("problem", "multi_label", "review", "check_llm", "out", "force", "raw", "overrides")


def app(options: Namespace) -> None:
    """Serve the app for a folder."""
    import_extra("aiohttp", "serve", "`app`")
    from learningmachine.app.server import serve_folder

    ask_llm = AskLLM.of(options.ask_llm, options.llm_model)
    if command := serve_folder(options.folder, options.port, ask_llm):
        print(command)


def label(options: Namespace) -> None:
    """Serve the app with a table open to label, and then print the command that trains on it."""
    import_extra("aiohttp", "serve", "`label`")
    from learningmachine.app.server import serve_labelling

    names = re.split("[,\N{FULLWIDTH COMMA}]", options.labels or "")
    flags = {name: getattr(options, name) for name in _PASSED_ON}
    flags |= {"input_column": options.input, "log_file": options.log}
    flags["labels"] = [name for name in names if name.strip()]
    if command := serve_labelling(options.data, options.target, options.port, flags):
        print(command)
