"""The commands `test`, `predict` and `embed`."""

from argparse import Namespace
from dataclasses import fields, replace
from pathlib import Path

from learningmachine.api import inference as api
from learningmachine.data.tables.reader import STANDARD_STREAM
from learningmachine.data.tables.writer import output_format, write_stdout
from learningmachine.errors import UserError
from learningmachine.files import to_json
from learningmachine.llm.settings import AskLLM
from learningmachine.problems.problem import PredictOptions


def test(args: Namespace) -> None:
    """Print a model's scores."""
    scores = api.test(_model(args), args.data, metrics=args.metrics, candidates=args.candidates)
    width = max(map(len, scores))
    lines = (f"{name:{width}}  {value:.4f}" for name, value in scores.items())
    print(to_json(scores) if args.json else "\n".join(lines))


def predict(args: Namespace) -> None:
    """Write rows with their predictions, to a file or to stdout."""
    options = PredictOptions(**{f.name: getattr(args, f.name) for f in fields(PredictOptions)})
    out, file_format = Path(args.out), args.format or "tsv"
    ask_llm = AskLLM.of(args.ask_llm, args.llm_model, args.ask_below, args.max_calls)
    others = {"candidates": args.candidates, "ask_llm": ask_llm, "workers": args.workers}
    if args.out == STANDARD_STREAM:
        tables = api.predict(_model(args), args.data, options, file_format=file_format, **others)
        write_stdout(tables, file_format, raw=args.raw)
    elif args.format not in (None, output_format(out)):
        raise UserError(f"{args.out}: its extension sets the format. Leave --format out.")
    else:
        keep = list(map(Path, args.plugins))
        api.predict_to_file(
            _model(args), args.data, options, out, raw=args.raw, keep=keep, **others
        )


def embed(args: Namespace) -> None:
    """Write rows with their vectors, to a file or to stdout."""
    from learningmachine.api import encoders  # `predict` should not wait for its imports

    as_candidates = args.as_candidates
    if args.model and encoders.is_encoder(args.model):
        options = {"input_column": args.input, "precision": args.precision}
        model = encoders.open_encoder(
            args.model, args.data, args.overrides, as_candidates=as_candidates, **options
        )
        as_candidates = False
    elif args.input or args.precision:
        raise UserError(
            "a trained model has its inputs and precision. Leave --input and --precision out."
        )
    else:
        model = _model(args)
    if args.out == STANDARD_STREAM:
        chunks = api.embed(model, args.data, as_candidates=as_candidates)
        write_stdout(api.with_vector_column(chunks), "tsv")
    else:
        out, keep = Path(args.out), list(map(Path, args.plugins))
        api.embed_to_file(model, args.data, out, as_candidates=as_candidates, keep=keep)


def _model(args: Namespace) -> api.TrainedModel:
    """Return the model that --conf or --model names."""
    plugins = list(map(Path, args.plugins))
    if args.config:
        return replace(api.TrainedModel.from_config(args.config), plugins=plugins)
    return api.TrainedModel.from_folder(args.model, args.overrides, plugins)
