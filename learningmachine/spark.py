"""Predict the rows of a Spark DataFrame."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from learningmachine.data.formats.parquet import cells_of, import_pyarrow
from learningmachine.data.formats.sheet import Request
from learningmachine.data.tables.nested_cells import outer_column, with_nested_cells
from learningmachine.data.tables.table import Table, fold, missing_column
from learningmachine.deployment.columns import ColumnType, predicted_columns
from learningmachine.errors import UserError, import_extra, quoted, suggest
from learningmachine.machine import LearningMachine
from learningmachine.problems.problem import PredictOptions


def predict(machine: LearningMachine, dataframe: Any, **options: Any) -> Any:
    """Return a Spark DataFrame with each row and its predictions.

    The model goes to each executor once, and each of its Python workers opens it once.

    Args:
        machine: A trained model.
        dataframe: The rows, with the columns that the model reads.
        options: Those of `LearningMachine.predict` that add columns, such as `top_k=3`.
    """
    types = import_extra("pyspark.sql.types", "spark", "Spark")
    import_pyarrow()
    _check_arguments(machine, dataframe, options)
    model, asked = machine._trained.model, PredictOptions(**options)
    for column in _request_of(machine).missing_from(dataframe.columns):
        raise UserError(f"the DataFrame: {missing_column(column, dataframe.columns)}")
    added = predicted_columns(model, asked)
    given = Table("", dataframe.columns, [[] for _ in dataframe.columns], [])
    names = given.with_columns({name: [] for name in added}).header
    kinds = [field.dataType for field in dataframe.schema]
    kinds += [_spark_type(types, kind) for kind in added.values()]
    # Spark looks each column up by its name, which fails if that has a dot or is there twice.
    numbers = [f"_{place}" for place in range(len(names))]
    numbered = dataframe.toDF(*numbers[: len(dataframe.columns)])
    schema = types.StructType(list(map(types.StructField, numbers, kinds)))
    # Spark Connect has no broadcasts, and sends the model as a part of the function.
    is_classic = hasattr(dataframe, "_jdf")
    shared = dataframe.sparkSession.sparkContext.broadcast(machine) if is_classic else machine
    function = partial(_predict_batches, shared, asked, added, dataframe.columns, numbers)
    return numbered.mapInArrow(function, schema).toDF(*names)


def _check_arguments(machine: object, dataframe: object, options: dict[str, Any]) -> None:
    where, known = "learningmachine.spark.predict", list(vars(PredictOptions()))
    if not isinstance(machine, LearningMachine):
        raise UserError(
            f"{where}: the model is a {type(machine).__name__}. Pass"
            " `LearningMachine.load(folder)`."
        )
    if not hasattr(dataframe, "mapInArrow"):
        raise UserError(
            f"{where}: the rows are no Spark DataFrame. Make one with `spark.read` or"
            " `spark.createDataFrame`."
        )
    for name in options:
        if name not in known:
            raise UserError(f"{where}: there is no option {quoted(name)}. {suggest(name, known)}")


def _predict_batches(
    shared: Any,
    options: PredictOptions,
    added: dict[str, ColumnType],
    header: list[str],
    names: list[str],
    batches: Iterator[Any],
) -> Iterator[Any]:
    """Add the predictions to Arrow batches. The columns that they had are passed on untouched."""
    arrow = import_pyarrow()
    machine = shared if isinstance(shared, LearningMachine) else shared.value
    model, request = machine._trained.model, _request_of(machine)
    wanted, paths = request.wanted, request.paths
    read = set(map(fold, [*wanted.inputs, *wanted.labels, *map(outer_column, paths.values())]))
    for batch in filter(len, batches):
        pairs = zip(header, batch.columns, strict=True)
        cells = {name: cells_of(column) for name, column in pairs if fold(name) in read}
        table = Table("a batch", list(cells), list(cells.values()), list(range(1, len(batch) + 1)))
        columns = model.answer_table(with_nested_cells(table, paths), options).columns
        arrays = [_to_arrow(arrow, columns[name], kind) for name, kind in added.items()]
        yield arrow.RecordBatch.from_arrays([*batch.columns, *arrays], names=names)


def _request_of(machine: LearningMachine) -> Request:
    """Return which columns a model reads, and where in the others they lie."""
    trained = machine._trained
    return Request("", "", trained.settings, trained.model.processor.wanted(labels=False))


def _spark_type(types: Any, kind: ColumnType) -> Any:
    if isinstance(kind, dict):
        fields = [types.StructField(name, _spark_type(types, item)) for name, item in kind.items()]
        return types.ArrayType(types.StructType(fields))
    simple = {str: "StringType", int: "LongType", float: "DoubleType", bool: "BooleanType"}
    return getattr(types, simple[kind])()


def _to_arrow(arrow: Any, cells: list[Any], kind: ColumnType) -> Any:
    simple = {str: arrow.string(), int: arrow.int64(), float: arrow.float64(), bool: arrow.bool_()}
    if isinstance(kind, dict):
        return arrow.array(
            cells, arrow.list_(arrow.struct({n: simple[k] for n, k in kind.items()}))
        )
    return arrow.array(cells, simple[kind])
