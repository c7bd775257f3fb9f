"""The commands `init`, `check`, `audit`, `zoo`, `datasets`, `schema` and `layers`."""

import logging
import shlex
from argparse import Namespace

from learningmachine import model_zoo
from learningmachine.api import preparation as api
from learningmachine.datasets.catalog import catalog
from learningmachine.errors import UserError, counted, quoted, suggest
from learningmachine.fitters.fit import Outline
from learningmachine.options import summary_of
from learningmachine.reference import layer_reference
from learningmachine.registry import LAYERS

log = logging.getLogger(__name__)


def init(args: Namespace) -> None:
    """Write a config for a table, and print it."""
    settings = {"problem": args.problem, "overrides": args.overrides, "force": args.force}
    print(api.init(args.data, args.target, args.out, **settings), end="")
    path = shlex.quote(str(args.out))
    log.info("This is now %s. Next: learningmachine check --conf %s", args.out, path)


def check(args: Namespace) -> None:
    """Print the network, what training will cost, and what is wrong with the data."""
    if args.config.llm:
        _print_llm_preview(args)
        return
    (outline, total, epoch), gigabytes, findings, agreements = api.check(args.config)
    if outline:
        _print_network(outline)
    takes = _format_duration(total or 0)
    if epoch is not None:
        in_all = f", and {takes} at most in all" if total else ""
        takes = f"{_format_duration(epoch)} an epoch{in_all}"
    memory = f" It needs about {gigabytes:.1f} GB of memory." if gigabytes else ""
    print(f"\nTraining takes about {takes}.{memory}")
    for note in (*agreements, *findings):
        print(f"\n{note}")
    print(f"\n{counted(len(findings), 'finding')}." if findings else "\nNo findings.")


def _print_llm_preview(args: Namespace) -> None:
    url, messages, calls, tokens, stored = api.preview_llm(args.config)
    print("The prompt, with one of the texts:")
    for message in messages:
        lines = ("".join(filter(str.isprintable, line)) for line in message["content"].splitlines())
        print(f"\n[{message['role']}]", *lines, sep="\n")
    print(
        f"\nTraining makes {counted(calls, 'call')} to {url}, with about {tokens:,} tokens in their"
        " prompts. Replies and any reasoning come on top."
    )
    if stored:
        print(f"The log has the replies for {counted(stored, 'text')} already.")
    print("Nothing has been sent.")


def _print_network(outline: Outline) -> None:
    rows = [["Id", "Layer", "Reads", "Gives", "Parameters"]]
    for layer in outline:
        is_shared = layer["owner"] != layer["id"]
        count = f"as {layer['owner']}" if is_shared else f"{layer['parameters']:,}"
        inputs = ", ".join(layer["inputs"])
        rows.append([layer["id"], layer["layer"], inputs, layer["shape"], count])
    rows.append(["", "", "", "", f"{sum(layer['parameters'] for layer in outline):,}"])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for *cells, count in rows:
        print(*map(str.ljust, cells, widths), count.rjust(widths[-1]), sep="  ")


def _format_duration(seconds: float) -> str:
    if seconds < 100:
        return f"{max(1, seconds):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:,.1f} h"


def audit(args: Namespace) -> None:
    """Write the training rows with their suspicions, and print what was found."""
    print(
        *api.audit(args.config, args.out, folds=args.folds, force=args.force, raw=args.raw),
        sep="\n",
    )
    log.info(
        "The rows are in %s, the most suspect first. The training data is unchanged.", args.out
    )


def list_templates(args: Namespace) -> None:
    """Print each template's name, kind and first line."""
    for path in model_zoo.templates():
        about = path.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")
        print(f"{path.stem:25}{path.parent.name:12}{about}")


def show_template(args: Namespace) -> None:
    """Print a template."""
    print(model_zoo.find(args.name).read_text(encoding="utf-8"), end="")


def copy_template(args: Namespace) -> None:
    """Copy a template and its sample data, and print the command that trains it."""
    print(f"learningmachine train --conf {api.copy_template(args.name, args.out)}")


def list_datasets(args: Namespace) -> None:
    """Print a line for each data set."""
    for name, dataset in catalog().items():
        print(f"{name:24}{dataset.about}")


def get_dataset(args: Namespace) -> None:
    """Write a data set, and print its terms."""
    configs = api.get_dataset(args.name, args.out, args.source)
    dataset = catalog()[args.name]
    print(f"{dataset.about}.\nLicence: {dataset.licence}\nCredit: {dataset.credit}\n")
    for config in configs:
        print(f"learningmachine train --conf {config}")


def schema(args: Namespace) -> None:
    """Print the JSON Schema, which editors can check a config with."""
    print(api.schema(), end="")


def layers(args: Namespace) -> None:
    """Print a line for each layer, or the reference of one."""
    if args.name is None:
        for name, layer in LAYERS.items():
            print(f"{name:16}{summary_of(layer).splitlines()[0]}")
    elif args.name in LAYERS:
        print(layer_reference(args.name))
    else:
        raise UserError(f"there is no layer {quoted(args.name)}. {suggest(args.name, LAYERS)}")
