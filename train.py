"""The same as `trackb train`; see --help."""

import sys

from trackb.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
