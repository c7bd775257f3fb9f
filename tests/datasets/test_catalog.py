import functools
import hashlib
import json
import threading
from dataclasses import replace
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from learningmachine import LearningMachine, UserError
from learningmachine.config.loader import load_config
from learningmachine.datasets.catalog import SPLITS, RawFile, catalog, fetch
from learningmachine.model.corpus import read_labelled
from tests.support import read_tsv, unfitted, write
from tests.windows import windows_rules

RAW = b'1 a "fine" film\n0 a dull film\n' * 5
UNSEEN = RAW.replace(b"film", b"play")


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A set in the layout of SST-2, on a loopback server."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        files = {}
        for split in SPLITS:
            name, content = ("raw", RAW) if split == "train" else (split, UNSEEN)
            write(f"site/{name}", content)
            url = f"http://127.0.0.1:{server.server_port}/{name}"
            files[split] = RawFile(f"sst2/{name}", url, hashlib.sha256(content).hexdigest())
        yield replace(catalog()["sst2"], files=files)
        server.shutdown()


@pytest.mark.slow
def test_a_download_gives_clean_tables_and_a_config_that_trains(served, tmp_path):
    with windows_rules(tmp_path):
        (config,) = fetch(served, Path("out"))
    assert read_tsv("out/train.tsv").iloc[0].tolist() == ['a "fine" film', "positive"]
    assert LearningMachine(config).train()["test"]["accuracy"] == 1
    with pytest.raises(UserError, match="this file exists"):
        fetch(served, Path("out"))


def test_a_changed_or_missing_file_writes_nothing(served):
    write("site/raw", RAW + b"1 more\n")
    with pytest.raises(UserError, match="SHA-256"):
        fetch(served, Path("out"))
    Path("site/raw").unlink()
    with pytest.raises(UserError, match=r"the download failed .*404"):
        fetch(served, Path("out"))
    assert not Path("out").exists()


def test_list_and_unknown_names(cli, refused):
    assert "conll2003" in cli("datasets", "list").out
    assert 'Did you mean "banking77"?' in refused("datasets", "get", "banking")


@pytest.mark.parametrize("name", catalog())
@pytest.mark.slow
def test_each_public_set_reads_without_a_fault(name, public_data, cli):
    result = cli("datasets", "get", name, "--from", public_data)
    assert "Licence: " in result.out
    for path in Path("data", name).glob("*.yaml"):
        config = load_config(path)
        assert sum(map(len, read_labelled(config.data.train, config.data, unfitted(config)))) >= 400


def test_the_catalog_pins_what_the_manifest_does(public_data):
    manifest = json.dumps(json.loads((public_data / "manifest.json").read_text()))
    for dataset in catalog().values():
        for file in dataset.files.values():
            assert file.url in manifest
            assert file.sha256 in manifest
