"""A model in MLflow's format. docs/guides/shipping.md lists the folder's files."""

import importlib.metadata
import os
import shutil
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from learningmachine.deployment.columns import ColumnType, predicted_columns
from learningmachine.deployment.full_disk import naming_a_full_disk
from learningmachine.encoders.bert import Bert
from learningmachine.errors import import_extra
from learningmachine.files import scratch_folder
from learningmachine.model.fitter_choice import has_encoder
from learningmachine.model.model import Model
from learningmachine.problems.problem import PredictOptions
from learningmachine.storage.export_folder import OnnxPredictor
from learningmachine.storage.packed_model import PackedModel

_ALWAYS_NEEDED = "numpy scipy pandas pyyaml jsonschema safetensors filelock tqdm"
_BESIDE_THE_PACKAGE = ("layers", "problems", "model_zoo")  # in a checkout
_FINDS_UV_PROJECTS = "MLFLOW_UV_AUTO_DETECT"
_SIMPLE_TYPES = {str: "string", int: "long", float: "double", bool: "boolean"}


def write_mlflow_model(model: Model, source: Path, folder: Path, plugins: Sequence[Path]) -> None:
    """Write the model or export at `source` into an empty folder, as a Python function model.

    It brings this package's code along. A requirement would fetch whatever has that name on PyPI.
    """
    mlflow = import_extra("mlflow", "mlflow", "This format")
    with (
        scratch_folder() as scratch,
        naming_a_full_disk(folder),
        _without_the_users_project(),
        warnings.catch_warnings(),
    ):
        (package := scratch / "learningmachine").mkdir()  # it is filled in place, to copy it once
        warnings.filterwarnings("ignore", ".*input example")  # which would store a user's row
        mlflow.pyfunc.save_model(
            str(folder),
            loader_module="learningmachine.mlflow_loader",
            code_paths=[str(package)],
            signature=_signature(mlflow, model),
            pip_requirements=[_pinned(name) for name in dict.fromkeys(_packages_for(model))],
        )
        _copy_package(folder / "code" / package.name)
    PackedModel.of(source).write(folder / "model")
    for number, plugin in enumerate(plugins):
        (folder / "plugins").mkdir(exist_ok=True)
        shutil.copyfile(plugin, folder / "plugins" / f"{number:03}-{plugin.stem}.py")


@contextmanager
def _without_the_users_project() -> Iterator[None]:
    """Keep MLflow from copying the working folder's uv.lock and pyproject.toml into the model.

    They may be private, and under uv it would install them in place of the model's requirements.
    """
    usual = os.environ.get(_FINDS_UV_PROJECTS)
    os.environ[_FINDS_UV_PROJECTS] = "false"
    try:
        yield
    finally:
        if usual is None:
            del os.environ[_FINDS_UV_PROJECTS]
        else:
            os.environ[_FINDS_UV_PROJECTS] = usual


def _copy_package(copy: Path) -> None:
    home = Path(__file__).parents[1]
    ignore = shutil.ignore_patterns("__pycache__", "samples")
    shutil.copytree(home, copy, ignore=ignore, copy_function=shutil.copyfile, dirs_exist_ok=True)
    for name in _BESIDE_THE_PACKAGE:
        if not (copy / name).exists():
            shutil.copytree(
                home.parent / name, copy / name, ignore=ignore, copy_function=shutil.copyfile
            )


def _packages_for(model: Model) -> Iterator[str]:
    """Yield the packages that a model imports to predict."""
    yield from _ALWAYS_NEEDED.split()
    for member in model.members:
        config, is_export = member.config, isinstance(member.predictor, OnnxPredictor)
        if is_export:
            yield "onnxruntime"
        elif member.fitter.needs_torch:
            yield "torch"
        if has_encoder(config):
            yield "tokenizers"
            for entry in (e for e in config.architecture if e.layer == "Pretrained" and e.id):
                state = member.processor.featurizers[entry.id or ""].state
                if not Bert.of(state["config"]):
                    yield from ("transformers",) if is_export else ("transformers", "torch")
                if not is_export and entry.options.get("freeze") is not False:
                    yield from ("onnx", "onnxruntime")
                    yield from ("torch",) if entry.options["precision"] == "bfloat16" else ()
        options = [target.options.get("tokenizer") for target in config.targets.values()]
        if "jieba" in (*options, *(cfg.tokenizer for cfg in config.inputs.values())):
            yield "jieba"
        if any("fix_unicode" in (cfg.clean or ()) for cfg in config.inputs.values()):
            yield "ftfy"


def _pinned(package: str) -> str:
    """Return a requirement for the installed version. No index has local builds such as +cpu."""
    return f"{package}=={importlib.metadata.version(package).partition('+')[0]}"


def _signature(mlflow: Any, model: Model) -> Any:
    schemas = mlflow.types.schema

    def spec(kind: ColumnType) -> Any:
        if kind is object:
            return schemas.AnyType()
        if not isinstance(kind, dict):
            return _SIMPLE_TYPES[kind]
        fields = [schemas.Property(name, spec(item)) for name, item in kind.items()]
        return schemas.Array(schemas.Object(fields))

    # MLflow would refuse whole numbers for a double or a string, and `predict` takes them.
    kinds = {c.column: str if c.type == "text" else object for c in model.config.inputs.values()}
    inputs, outputs = (
        schemas.Schema([schemas.ColSpec(spec(kind), name) for name, kind in columns.items()])
        for columns in (kinds, predicted_columns(model, PredictOptions()))
    )
    params = [
        schemas.ParamSpec(name, *(("boolean", False) if off is False else ("long", 0)))
        for name, off in vars(PredictOptions()).items()
        if name in model.options
    ]
    return mlflow.models.ModelSignature(
        inputs, outputs, schemas.ParamSchema(params) if params else None
    )
