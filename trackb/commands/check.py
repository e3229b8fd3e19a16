"""`trackb check`."""

import argparse
import sys
from collections.abc import Sequence


def main(argv: Sequence[str]) -> None:
    description = "Describe a corpus and list its faults. Exits 1 if there are any."
    parser = argparse.ArgumentParser("trackb check", description=description, allow_abbrev=False)
    parser.add_argument("corpus", help="a saved Dataset or DatasetDict, a Parquet file or folder, or a Hub id")
    args = parser.parse_args(argv)
    from trackb.corpus.corpus import Corpus
    from trackb.evaluation.survey import survey

    lines, faults = survey(Corpus(args.corpus))
    print(*lines, f"faults        {len(faults) or 'none'}", *(f"  {fault}" for fault in faults), sep="\n")
    if faults:
        sys.exit(1)
