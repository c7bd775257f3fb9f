"""The commands `compare` and `report`."""

from argparse import Namespace

from learningmachine.api import reports as api
from learningmachine.errors import counted, quoted
from learningmachine.files import to_json
from learningmachine.reports.number_format import number, signed

_LABELS_SHOWN = 5


def compare(args: Namespace) -> None:
    """Print whether the second model is better than the first."""
    result = api.compare(
        args.models, args.data, metric=args.metric, overrides=args.overrides, out=args.out
    )
    if args.json:
        print(to_json(result))
        return
    difference, low, high = map(signed, [result["difference"], *result["interval"]])
    print(result["verdict"])
    print(f"The difference is {difference}, with a 95% interval of {low} to {high}.")
    print(f"Rows fixed: {result['fixed']:,}. Rows broken: {result['broken']:,}.")
    for key, verb in (("better", "gained"), ("worse", "lost")):
        if result[key]:
            print(f"The labels that {verb} most, by F1:")
        for change in result[key][:_LABELS_SHOWN]:
            before, after = map(number, change["f1"])
            rows = counted(change["rows"], "row")
            print(f"  {quoted(change['label'])}: {before} to {after}, on {rows}")


def report(args: Namespace) -> None:
    """Write the page of some runs, and print its path."""
    print(api.report(args.runs, args.out))
