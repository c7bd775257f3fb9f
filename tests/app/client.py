"""An `app` command at work, and what its page would send."""

from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

from tests.labelling.labeller import Labeller, started
from tests.support import sample, write

HOME = Path("home")
CONFIG = "problem: classification\ndata: {train: rows.tsv}\ninputs: [text]\ntarget: intent\n"
ENDLESS = CONFIG + (
    "architecture: [{layer: Embedding, dim: 8}]\ntraining: {epochs: 1000000, patience: null}\n"
)


class App(Labeller):
    def start(self, task, **keys):
        response = self.call(f"/api/tasks/{task}", keys)
        assert response.status == 200, response.body
        return response.body

    def follow(self, job, until="is_done"):
        while job.get(until) is None:
            assert not job.get("is_done"), job
            job = self.call(f"/api/jobs/{job['id']}").body
        return job

    def result(self, task, **keys):
        job = self.follow(self.start(task, **keys))
        assert "error" not in job, job["error"]
        return job["result"]

    def error(self, task, **keys):
        return self.follow(self.start(task, **keys))["error"]

    def stop(self, job):
        self.call(f"/api/jobs/{job['id']}/stop", {})

    def download(self, name):
        address = f"http://127.0.0.1:{self.port}/api/file?name={name}"
        request = Request(address, headers={"Authorization": f"Bearer {self.token}"})
        with build_opener(ProxyHandler({})).open(request) as response:
            return response.read()

    def runs(self):
        return {run["name"]: run for run in self.call("/api/runs").body}


def app(*flags, **options):
    return started(App, ["app", HOME, "--port=0", *flags], **options)


def write_rows(count=120, name="rows.tsv"):
    rows = sample("classification")[["text", "intent"]].drop_duplicates("text")[:count]
    write(HOME / name, rows)
    return rows
