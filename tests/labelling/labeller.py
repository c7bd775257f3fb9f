"""A `label` command at work, and what its page would send."""

import json
import os
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager

from tests.forking import Forked
from tests.support import HANG_SECONDS, ROOT
from tests.web.test_server import Server


class Labeller(Server):
    def __init__(self, process):
        while "http://" not in (line := process.stderr.readline()):
            assert line and "error" not in line, line
        self.process, self.address = process, line.split()[-1]
        origin, _, self.token = self.address.partition("/?token=")
        self.port = int(origin.rpartition(":")[2])

    def call(self, path, body=None, **headers):
        return super().call(path, body, **{"Authorization": f"Bearer {self.token}"} | headers)

    def view(self, tab="a", more=""):
        return self.call(f"/view?tab={tab}{more}").body

    def act(self, do, tab="a", **details):
        action = {"id": uuid.uuid4().hex, "tab": tab, "do": do} | details
        return self.call("/act", action)

    def answer(self, answer_of, count=1, tab="a"):
        """Give the rows that were answered."""
        rows = []
        for _ in range(count):
            rows.append(row := self.view(tab)["row"])
            response = self.act("answer", tab, key=row["key"], answer=answer_of(row["text"]))
            assert response.status == 200, response.body
        return rows

    def learnt(self):
        for _ in range(10 * HANG_SECONDS):
            if not (progress := self.call("/progress").body)["is_learning"]:
                assert not progress["note"]
                return progress
            time.sleep(0.1)
        raise TimeoutError

    def kill(self):
        self.process.kill()
        self.process.wait()

    def end(self):
        """The command that it ends with."""
        self.process.terminate()
        assert self.process.wait(HANG_SECONDS) == 0, self.process.stderr.read()
        return self.process.stdout.read()


def labelling(*flags, data="texts.tsv", port=0, model=("--set", "template=linear"), **options):
    arguments = ["label", data, "--target", "tag", f"--port={port}", *flags, *model]
    return started(Labeller, arguments, **options)


@contextmanager
def started(client, arguments, **options):
    """A command that serves pages, behind a client of this class."""
    command = [sys.executable, "-m", "learningmachine", *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with Forked(command, env=os.environ | {"PYTHONPATH": str(ROOT)}, **pipes, **options) as process:
        try:
            yield client(process)
        finally:
            process.kill()


def logged(do="answer"):
    with open("texts.tag.answers.jsonl") as lines:
        return [own for own in map(json.loads, lines) if own.get("do") == do]
