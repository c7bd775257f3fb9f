"""The server under load, and single rows through an export and through torch. It needs Linux."""

import asyncio
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.common import dataset, machine, memory_of, parser_for
from learningmachine.config.sections import DataSection
from learningmachine.problems.problem import PredictOptions
from learningmachine.storage.model_folder import load_model

COMMAND = [sys.executable, "-m", "learningmachine"]
CLIENTS = 32


def answers(folder: Path, rows: list[dict[str, str]]) -> list[str]:
    tables = load_model(folder).predict(rows, DataSection(), PredictOptions())
    return [cell for table in tables for cell in table.cells("prediction")]


def milliseconds_a_row(folders: list[Path], rows: list[dict[str, str]]) -> list[float]:
    """The medians. The models take turns, so that both meet the same machine."""
    models, times = list(map(load_model, folders)), [[] for _ in folders]
    for start in range(0, len(rows), 50):
        for model, own in zip(models, times, strict=True):
            for row in rows[start : start + 50]:
                started = time.perf_counter()
                list(model.predict([row], DataSection(), PredictOptions()))
                own.append(1000 * (time.perf_counter() - started))
    return list(map(statistics.median, times))


@contextmanager
def serving(folder: Path, *flags: str) -> Iterator[tuple[int, int]]:
    """The port and process id of a server."""
    command = [*COMMAND, "serve", "--model", str(folder), "--port=0", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield int(process.stderr.readline().rpartition(":")[2]), process.pid
        finally:
            process.terminate()


async def load(
    port: int, rows: list[dict[str, str]], expected: list[str], count: int
) -> tuple[float, int]:
    """Requests a second, and how many got an error or another answer than `predict` gives."""
    numbers, faults = iter(range(count)), 0

    async def client() -> None:
        nonlocal faults
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for number in numbers:
            body = json.dumps({"rows": [rows[number % len(rows)] | {"id": number}]}).encode()
            writer.write(
                b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%b"
                % (len(body), body)
            )
            head = await reader.readuntil(b"\r\n\r\n")
            size = int(head.lower().partition(b"content-length: ")[2].split()[0])
            (row,) = json.loads(await reader.readexactly(size)).get("rows", [{}])
            faults += (row.get("id"), row.get("prediction")) != (
                number,
                expected[number % len(rows)],
            )
        writer.close()

    started = time.perf_counter()
    await asyncio.gather(*(client() for _ in range(CLIENTS)))
    return count / (time.perf_counter() - started), faults


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--requests", type=int, default=100_000, help="of the long run")
    options = parser.parse_args()
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        folder = dataset("conll2003", scratch, options.source)
        model, export = Path(scratch, "run"), Path(scratch, "export")
        train = ["train", "--conf", folder / "conll2003.yaml", "--output", model]
        for arguments in (
            [*train, "--set", "training.epochs=1"],
            ["export", "--model", model, "--out", export],
        ):
            subprocess.run([*COMMAND, *arguments], check=True, capture_output=True)
        lines = (folder / "test.tsv").read_text(encoding="utf-8").splitlines()[1:]
        rows = [{"tokens": line.partition("\t")[0]} for line in lines]
        expected = answers(export, rows)

        started = time.perf_counter()
        predict = [*COMMAND, "predict", "--model", export, "--data", "-"]
        subprocess.run(
            predict, input=b"tokens\nAda flew to Oslo\n", check=True, capture_output=True
        )
        print(f"A whole `predict` of one row, export: {time.perf_counter() - started:.2f} s")
        slow, quick = milliseconds_a_row([model, export], rows[:1000])
        print(f"A single row: torch {slow:.2f} ms, export {quick:.2f} ms, ratio {slow / quick:.1f}")
        for name, path in (("torch", model), ("export", export)):
            rates = []
            for flags in (["--batch-rows=1"], []):
                with serving(path, *flags) as (port, _):
                    rates.append(asyncio.run(load(port, rows, expected, 4000))[0])
            print(f"{CLIENTS} clients, {name}: {rates[0]:.0f} requests/s unbatched,", end=" ")
            print(f"{rates[1]:.0f} batched, ratio {rates[1] / rates[0]:.1f}", flush=True)
        with serving(export) as (port, pid):
            parts = [
                (asyncio.run(load(port, rows, expected, options.requests // 5))[1], memory_of(pid))
                for _ in range(5)
            ]
        memory = ", ".join(f"{1000 * gigabytes:.0f}" for _, gigabytes in parts)
        faults = sum(count for count, _ in parts)
        print(f"{options.requests:,} requests: {faults} faults; MB after each fifth: {memory}")


if __name__ == "__main__":
    main()
