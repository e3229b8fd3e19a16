"""The same as `trackb evaluate`; see --help."""

import sys

from trackb.cli import main

if __name__ == "__main__":
    main(["evaluate", *sys.argv[1:]])
