"""What the app refuses: strangers, paths that leave its folder, plugins, and replacing a file."""

import resource
import socket
from pathlib import Path

import pytest

from benchmarks.mock_llm import mock_llm
from learningmachine import limits
from learningmachine.app import configs, models, runs, tables
from learningmachine.app.folder import Folder
from learningmachine.errors import UserError
from tests.app.client import CONFIG, HOME, app, write_rows
from tests.support import write

OUTSIDE = "outside the app's folder"


@pytest.fixture
def folder():
    rows = write_rows(30)
    write("secret/rows.tsv", rows)
    (HOME / "link.tsv").symlink_to(Path("secret/rows.tsv").absolute())
    (HOME / "linked").symlink_to(Path("secret").absolute())
    (HOME / "parts").mkdir()
    (HOME / "parts/a.tsv").symlink_to(Path("secret/rows.tsv").absolute())
    return Folder(HOME.resolve())


@pytest.mark.parametrize(
    "name",
    ["../secret/rows.tsv", "link.tsv", "linked/rows.tsv", "parts", "parts/*.tsv", "*/rows.tsv"],
)
def test_no_name_leads_outside(folder, name):
    for call in (
        lambda: tables.preview(folder, name),
        lambda: tables.find_themes(folder, name, by_spelling=True),
        lambda: configs.propose(folder, name, "intent"),
        lambda: configs.draft(folder, "a.yaml", CONFIG.replace("rows.tsv", f'"{name}"')),
        lambda: models.predict(folder, "run", name, "csv"),
        lambda: models.export(folder, name, "model"),
        lambda: runs.report(folder, [name]),
    ):
        with pytest.raises(UserError, match=OUTSIDE):
            call()


def test_only_what_is_inside_is_listed(folder):
    assert folder.contents() == {"tables": ["rows.tsv"], "configs": [], "runs": []}
    write(HOME / "a.yaml", CONFIG)
    write(HOME / "pairs.json", [{"inputs": "a", "targets": "b", "metadata": {}}])
    assert folder.contents()["configs"] == ["a.yaml"]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("output: ../run", OUTSIDE),
        ("output: linked/run", OUTSIDE),
        ("training: {init_from: ../secret}", OUTSIDE),
        ("training: {teacher: {model: ../secret}}", OUTSIDE),
        ("architecture: [{layer: Embedding, vectors: link.tsv}]", OUTSIDE),
        ("architecture: [{layer: Pretrained, model: ../secret}]", OUTSIDE),
        ("blend: [linear, {architecture: [{layer: Embedding, vectors: link.tsv}]}]", OUTSIDE),
        ("plugins: [mine.py]", "runs no plugin"),
        ("training: {mlflow: true}", "nothing to MLflow"),
        ("llm: {url: 'http://127.0.0.1:1/v1', model: m, max_calls: 9}", "--ask-llm"),
    ],
)
def test_a_config_keeps_to_the_folder(folder, line, reason):
    write(HOME / "mine.py", "open('ran', 'w')")
    text = CONFIG.replace("}", ", unlabelled: rows.tsv}") if "llm" in line else CONFIG
    with pytest.raises(UserError, match=f"a.yaml:5: .*{reason}"):
        configs.save(folder, "a.yaml", text + line)
    write(HOME / "a.yaml", text + line)
    with pytest.raises(UserError, match=reason), configs.opened(folder, "a.yaml"):
        pass
    assert not list(Path().rglob("ran"))


def test_a_config_replaces_neither_a_config_nor_a_run(folder):
    assert [configs.save(folder, "a.yaml", CONFIG) for _ in "12"] == ["a.yaml", "a.yaml"]
    assert configs.save(folder, "a.yaml", CONFIG + "# changed\n") == "a-2.yaml"
    (HOME / "runs/a").mkdir(parents=True)
    assert configs.save(folder, "a.yaml", CONFIG) == "a-3.yaml"
    assert (HOME / "a.yaml").read_text() == CONFIG
    with pytest.raises(UserError, match="this folder exists"):
        configs.save(folder, "b.yaml", CONFIG + "output: runs/a")


@pytest.mark.slow
def test_strangers_are_refused(folder):
    write(HOME / ".env", "KEY=1")
    with app() as server:
        for path in ("/api/folder", "/api/runs", "/api/file?name=rows.tsv", "/view"):
            assert server.call(path, Authorization="Bearer wrong").status == 401
            assert server.call(path, Host="other.example").status == 403
            assert server.call(path, Origin="http://other.example").status == 403
        assert server.call("/api/file?name=new.tsv", b"a", Authorization="").status == 401
        assert OUTSIDE in server.call("/api/file?name=link.tsv").body["detail"]
        assert server.call("/api/file?name=.env").status == 404
        assert server.call("/api/tasks/preview", {"unknown": 1}).status == 400
        assert server.call("/api/tasks/absent", {}).status == 404


@pytest.mark.slow
def test_an_upload_is_whole_and_new_or_else_absent():
    with app(limits={resource.RLIMIT_FSIZE: 100_000}) as server:
        names = [
            server.call(f"/api/file?name={name}", f"text\n{number}").body["name"]
            for number, name in enumerate(["a.tsv", "a.tsv", "../a.tsv"])
        ]
        assert names[:2] == ["a.tsv", "a-2.tsv"] and (HOME / "a.tsv").read_text() == "text\n0"
        assert "no short name of a table" in server.call("/api/file?name=a.py", "").body["detail"]
        assert server.call("/api/file?name=full.tsv", b"a" * 110_000).status == 409
        too_long = {"Content-Length": str(limits.UPLOAD_BYTES + 1)}
        assert "2 GB" in server.call("/api/file?name=long.tsv", b"", **too_long).body["detail"]
        with socket.create_connection(("127.0.0.1", server.port)) as line:
            head = f"Host: localhost\r\nAuthorization: Bearer {server.token}\r\nContent-Length: 99"
            line.sendall(f"POST /api/file?name=cut.tsv HTTP/1.1\r\n{head}\r\n\r\ntext".encode())
        server.end()
    assert {path.name for path in HOME.iterdir()} == set(names)
    assert [path.name for path in Path().iterdir()] == [HOME.name]


@pytest.mark.slow
def test_the_llm_that_the_command_names_is_called():
    write(HOME / "texts.tsv", write_rows(40)[["text"]])
    with (
        mock_llm(lambda text: {"label": "ab"[len(text) % 2]}) as llm,
        app("--ask-llm", llm.url) as server,
    ):
        text = (
            "problem: classification\ndata: {unlabelled: texts.tsv}\ninputs: [text]\n"
            "target: {column: kind, labels: [a, b]}\ntemplate: linear\n"
            f"llm: {{url: '{llm.url}', model: mock, max_calls: 30}}\n"
        )
        assert llm.url in server.result("check", name="a.yaml", text=text)["notes"][0]
        other = text.replace("/v1", "/v2")
        assert "only the LLM" in server.error("save", name="a.yaml", text=other)
        server.result("train", name=server.result("save", name="a.yaml", text=text))
        assert server.runs()["runs/a"]["state"] == "finished"
