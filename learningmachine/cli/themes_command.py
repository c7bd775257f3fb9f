"""The command `themes`."""

import logging
import shlex
from argparse import Namespace
from textwrap import shorten

from learningmachine.api import themes as api
from learningmachine.llm.settings import AskLLM

log = logging.getLogger(__name__)

_CHARACTERS_SHOWN = 70


def themes(args: Namespace) -> None:
    """Write the rows with their themes, and print each theme's size, name and most typical text."""
    options = {name: getattr(args, name) for name in ("count", "page", "model", "force", "raw")}
    options["ask_llm"] = AskLLM.of(args.ask_llm, args.llm_model)
    found = api.themes(
        args.data, args.out, input_column=args.input, overrides=args.overrides, **options
    )
    width, digits = max(len(theme.name) for theme in found), len(f"{max(t.rows for t in found):,}")
    for theme in found:
        text = "".join(filter(str.isprintable, " ".join("".join(theme.typical[:1]).split())))
        text = (
            shorten(text, _CHARACTERS_SHOWN, placeholder="…")
            if " " in text
            else text[:_CHARACTERS_SHOWN]
        )
        print(f"{theme.rows:{digits},}  {theme.name:{width}}  {text}".rstrip())
    log.info(
        "The rows are in %s. Rename, merge or empty its themes, and then: learningmachine train"
        " --data %s --target theme",
        *(args.out, shlex.quote(str(args.out))),
    )
