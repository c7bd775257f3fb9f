"""The program of a process that a leader started."""

import os
import pickle
import signal
import sys
import threading

from learningmachine.config.plugins import run_plugins
from learningmachine.training.devices.forming import following
from learningmachine.training.run import Start, take_part


def _end_with_the_leader() -> None:
    while os.read(sys.stdin.fileno(), 1):
        pass
    os._exit(1)


def main() -> None:
    """Train as the leader's orders say."""
    orders = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_end_with_the_leader, daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    config = orders["config"]
    run_plugins(config.plugins)
    with following(config, orders["scratch"], orders["rank"], orders["size"]) as team:
        take_part(config, team, Start(), [])  # only the leader looks at earlier runs


if __name__ == "__main__":
    main()
