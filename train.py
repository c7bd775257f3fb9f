"""The same as `learningmachine train`."""

import sys

from learningmachine.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
