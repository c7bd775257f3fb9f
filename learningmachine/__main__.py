"""Lets `python -m learningmachine` run the command line."""

import sys

from learningmachine.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
