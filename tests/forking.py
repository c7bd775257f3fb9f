"""Python processes that start at once, since they are forks of one that has imported torch.

Each has its own id, signals, streams, limits and exit status. Where a test is about the start
itself, such as what is imported or a variable that torch reads, it needs a plain `Popen`.
"""

import atexit
import gc
import inspect
import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from subprocess import Popen

_ADDRESS = "TEST_FORK_SERVER"  # a variable, so that forks can start forks


class Forked(Popen):
    """A `Popen` that forks a command of this Python. `limits` maps resources to their limits."""

    inherited_limits = ()  # those of this process, if it is a fork

    def __init__(self, *arguments, limits=None, **options):
        self._limits, self._line = dict(self.inherited_limits) | (limits or {}), None
        super().__init__(*arguments, **options)

    def _execute_child(self, *arguments):
        given = inspect.signature(super()._execute_child).bind(*arguments).arguments
        if given["shell"] or given["args"][0] != sys.executable or sys.platform != "linux":
            return super()._execute_child(*arguments)
        assert not given["preexec_fn"]
        self._line = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._line.connect(address := _server())
        orders = {
            "command": list(map(str, given["args"][1:])),
            "folder": os.path.abspath(given["cwd"] or "."),
            "variables": {**(given["env"] or os.environ), _ADDRESS: address},
            "session": given["start_new_session"],
            "limits": list(self._limits.items()),
        }
        pipes = ("p2cread", "p2cwrite", "c2pread", "c2pwrite", "errread", "errwrite")
        own = [given[name] for name in ("p2cread", "c2pwrite", "errwrite")]
        streams = [number if stream == -1 else stream for number, stream in enumerate(own)]
        socket.send_fds(self._line, [json.dumps(orders).encode()], streams)
        self._close_pipe_fds(*(given[name] for name in pipes))
        self.pid = int(self._line.recv(32))
        return None

    def poll(self):
        if not self._line:
            return super().poll()
        with suppress(subprocess.TimeoutExpired):
            self.wait(0)
        return self.returncode

    def wait(self, timeout=None):
        if not self._line:
            return super().wait(timeout)
        if self.returncode is None:
            if not select.select([self._line], [], [], timeout)[0]:
                raise subprocess.TimeoutExpired(self.args, timeout)
            with self._line:
                self.returncode = int(self._line.recv(32))
        return self.returncode


def _server():
    """The address of the process that forks. It ends when this one does."""
    if _ADDRESS not in os.environ:
        folder = tempfile.TemporaryDirectory()
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as door:
            door.bind(address := os.path.join(folder.name, "door"))
            door.listen()
            server = Popen(
                [sys.executable, "-m", __name__, str(door.fileno())],
                cwd=os.path.dirname(os.path.dirname(__file__)),
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                pass_fds=[door.fileno()],
            )
        atexit.register(folder.cleanup)
        atexit.register(server.communicate)
        os.environ[_ADDRESS] = address
    return os.environ[_ADDRESS]


def _serve(door):
    """Return only in a fork, with its command."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while sys.stdin not in select.select([door, sys.stdin], [], [])[0]:
        with door.accept()[0] as line:
            if not os.fork():
                door.close()
                return _start(line)
    os._exit(0)


def _start(line):
    """Fork once more. The parent stays, to tell the child's exit status."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    message, streams, *_ = socket.recv_fds(line, 2**20, 3)
    if child := os.fork():
        os.closerange(0, 3)
        for stream in streams:
            os.close(stream)
        with suppress(OSError):
            line.send(b"%d" % child)
            line.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        os._exit(0)
    orders = json.loads(message)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    for name, mode in (("stdout", 1), ("stderr", 2)):  # the old ones may think they can seek
        options = {"errors": getattr(sys, name).errors, "buffering": 1 if mode == 2 else -1}
        setattr(sys, name, open(mode, "w", closefd=False, **options))  # noqa: SIM115
    if orders["session"]:
        os.setsid()
    import resource  # Windows has none

    Forked.inherited_limits = orders["limits"]
    for kind, limit in orders["limits"]:
        resource.setrlimit(kind, (limit, limit))
        sys.dont_write_bytecode = True  # Python would leave a .pyc that a size limit has cut off
    os.chdir(orders["folder"])
    os.environ.clear()
    os.environ.update(orders["variables"])
    return orders["command"]


def _run(command):
    subprocess.Popen = Forked
    while command[0] in ("-P", "-u"):
        command.pop(0)
    if command[0] == "-m":
        sys.argv = command[1:]
        runpy.run_module(command[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv = command
        runpy.run_path(command[0], run_name="__main__")


if __name__ == "__main__":
    gc.disable()
    from learningmachine import LearningMachine  # noqa: F401

    # isort: split
    import scipy.sparse  # noqa: F401
    import torch._dynamo  # noqa: F401  # every optimizer imports it

    gc.freeze()
    gc.enable()
    _run(_serve(socket.socket(fileno=int(sys.argv[1]))))
