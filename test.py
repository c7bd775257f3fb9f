"""The same as `learningmachine test`."""

import sys

from learningmachine.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["test", *sys.argv[1:]]))
