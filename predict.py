"""The same as `learningmachine predict`."""

import sys

from learningmachine.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["predict", *sys.argv[1:]]))
