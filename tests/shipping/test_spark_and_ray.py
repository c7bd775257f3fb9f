"""Real Spark and Ray, each with two workers on this machine."""

import os
import sys

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import learningmachine
from learningmachine import LearningMachine, UserError
from tests.shipping.support import MODELS, assert_as_predict, provide, recipe
from tests.support import KINDS, ROOT, sample

pytestmark = pytest.mark.shipping


@pytest.fixture(scope="module")
def without_a_thread_limit():
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("OMP_NUM_THREADS")
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("PYTHONPATH", str(ROOT))
        yield


@pytest.fixture(scope="module")
def spark(without_a_thread_limit):
    from pyspark.sql import SparkSession

    builder = SparkSession.builder.master("local[2]").config("spark.ui.enabled", "false")
    session = builder.config("spark.driver.host", "127.0.0.1").getOrCreate()
    yield session
    session.stop()


@pytest.fixture(scope="module")
def ray(without_a_thread_limit):
    import ray
    from ray._private.node import Node

    with pytest.MonkeyPatch.context() as patch:
        # Even with no dashboard and no usage statistics, Ray starts a process that asks the
        # clouds' metadata addresses. If Ray renames this method, the patch fails before it starts.
        patch.setattr(Node, "start_api_server", lambda node, **_: setattr(node, "_webui_url", ""))
        ray.init("local", num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1")
        yield ray
        ray.shutdown()


def run_recipe(title, model, rows):
    """The servers have their own working folder, so the paths are made absolute."""
    provide(model, rows)
    code = recipe(title)
    for name in ("tickets", "scored"):
        code = code.replace(f'"{name}"', repr(os.path.abspath(name)))
    exec(code, {})
    answers = pd.read_parquet("scored").sort_values("id")
    assert list(answers.id) == list(rows.id)
    assert list(answers.text.isna()) == list(rows.text.isna())
    assert_as_predict(answers, model, rows)


def threads_in_use(machine):
    """Returns a function for a worker, which reports the most threads that any library takes."""

    def count(_):
        import threadpoolctl
        import torch

        from learningmachine.data.parallel_map import usable_threads

        machine.predict(["play jazz"])
        pools = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
        return max(
            *pools, torch.get_num_threads(), usable_threads(), int(os.environ["RAYON_NUM_THREADS"])
        )

    return count


@pytest.mark.parametrize("name", MODELS)
def test_spark_gives_the_answers_of_predict(spark, models, rows, name):
    run_recipe("Spark", models[name], rows)


@pytest.mark.parametrize("kind", KINDS)
def test_sparks_schema_holds_every_kind_of_answer(spark, kind):
    machine, table = (
        LearningMachine.load(ROOT / "tests/promises/version_3" / kind),
        sample(kind)[:9],
    )
    options = dict.fromkeys(
        {"entities", "explain", "probabilities"} & machine._trained.model.options, True
    )
    table = table.assign(prediction=1)
    scored = learningmachine.spark.predict(
        machine, spark.createDataFrame(table).coalesce(1), **options
    )
    expected = machine.predict(table, **options)
    assert scored.columns == list(expected.columns)

    def plain(cell):
        if isinstance(cell, list):
            return [{k: v for k, v in item.items() if v is not None} for item in cell]
        return None if pd.isna(cell) else cell

    answers = [list(map(plain, row.asDict(True).values())) for row in scored.collect()]
    assert answers == [list(map(plain, row)) for row in expected.values.tolist()]


def test_spark_refuses_a_missing_column_at_once_and_keeps_to_its_cores(spark, models):
    machine = LearningMachine.load(models["encoder"])
    with pytest.raises(UserError, match='no column "text"'):
        learningmachine.spark.predict(machine, spark.range(3))
    empty = spark.createDataFrame([], "text string")
    assert learningmachine.spark.predict(machine, empty).count() == 0
    assert spark.sparkContext.parallelize([0, 1], 2).map(threads_in_use(machine)).collect() == [
        1,
        1,
    ]


@pytest.mark.parametrize("name", MODELS)
def test_ray_gives_the_answers_of_predict(ray, models, rows, name):
    run_recipe("Ray Data", models[name], rows)


def test_a_ray_worker_keeps_to_its_core(ray, models):
    count = ray.remote(threads_in_use(LearningMachine.load(models["encoder"])))
    assert ray.get([count.remote(0), count.remote(1)]) == [1, 1]


def test_ray_keeps_long_ids_with_gaps(ray, models, rows):
    ids = [None, 2**53 + 1] * (len(rows) // 2)
    run_recipe("Ray Data", models["linear"], rows.assign(other=pd.array(ids, "Int64")))
    assert pq.read_table("scored").sort_by("id")["other"].combine_chunks() == pa.array(ids)


def test_spark_takes_columns_of_any_name(spark, models):
    machine, names = LearningMachine.load(models["linear"]), ["a.b", "text", "c`d", "e", "e"]
    given = spark.createDataFrame([(1, "play jazz", 2, 3, 4)]).toDF(*names)
    scored = learningmachine.spark.predict(machine, given)
    assert scored.columns == [*names, "prediction", "confidence"]
    assert scored.first()[:6] == (*given.first(), machine.predict(["play jazz"]).prediction[0])


def test_spark_says_what_is_wrong_with_its_arguments(spark, models, rows):
    machine, given = LearningMachine.load(models["linear"]), spark.range(1).toDF("text")
    with pytest.raises(UserError, match=r'no option "topk".*"top_k"'):
        learningmachine.spark.predict(machine, given, topk=2)
    with pytest.raises(UserError, match=r"LearningMachine\.load"):
        learningmachine.spark.predict(models["linear"], given)
    with pytest.raises(UserError, match="createDataFrame"):
        learningmachine.spark.predict(machine, rows)
