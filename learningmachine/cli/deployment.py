"""The commands `compress`, `export` and `serve`. Each imports only its part: serving needs less."""

from argparse import Namespace
from dataclasses import fields
from pathlib import Path

from learningmachine.events import CopyScored, Event
from learningmachine.llm.settings import AskLLM


def compress(args: Namespace) -> None:
    """Write a smaller model, and print its score beside the original's."""
    from learningmachine.api.compression import compress

    settings = {"data": args.data, "tolerance": args.tolerance, "force": args.force}
    compress(args.model, args.out, megabytes=args.megabytes, events=_print_scores, **settings)


def export(args: Namespace) -> None:
    """Write a model in another format."""
    from learningmachine.api.compression import export

    settings = {"data": args.data, "tolerance": args.tolerance, "force": args.force}
    settings |= {"format": args.format, "plugins": list(map(Path, args.plugins))}
    export(args.model, args.out, int8=args.int8, events=_print_scores, **settings)


def _print_scores(event: Event) -> None:
    """Print the size and scores of a smaller copy beside those of its original."""
    if isinstance(event, CopyScored):
        lines = [["", "original", "result", "loss"], ["MB", *(f"{n:.2f}" for n in event.megabytes)]]
        lines += [[name, *(f"{n:.4f}" for n in scores)] for name, scores in event.scores.items()]
        width = max(len(line[0]) for line in lines)
        print(f"On {event.rows}:")
        for name, *cells in lines:
            print(name.ljust(width), *(cell.rjust(10) for cell in cells), sep="  ")


def serve(args: Namespace) -> None:
    """Answer predictions over HTTP."""
    from learningmachine.api.serving import serve
    from learningmachine.web.requests import Limits

    limits = Limits(**{field.name: getattr(args, field.name) for field in fields(Limits)})
    ask_llm = AskLLM.of(args.ask_llm, args.llm_model, args.ask_below, args.max_calls)
    serve(args.model, args.host, args.port, limits, no_token=args.no_token, ask_llm=ask_llm)
