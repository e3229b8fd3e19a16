"""`trackb evaluate`."""

import argparse
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from trackb.commands.options import parse
from trackb.errors import InputError


@dataclass
class Data:
    """The corpus.

    Args:
        path: A saved Dataset or DatasetDict, a Parquet file or folder, or a Hub id.
        videos: Which videos to score. With all, none is left to tune the baselines on.
        skip_faulty: Leave faulty tracks out and count them, rather than stop.
    """

    path: str | None = None
    videos: Literal["validation", "all"] = "validation"
    skip_faulty: bool = False


@dataclass
class Options:
    """Compare checkpoints with the Kalman box and the classical baselines, and write a report.

    Args:
        checkpoint: One or more checkpoints, separated by spaces; `shipped` is the package's own weights.
        out: The report's folder. An earlier report there is replaced.
        baselines: Classical methods to tune and score, separated by spaces; none if the option stands alone.
        device: cpu or cuda. By default, a GPU if there is one.
        overwrite: Replace files in --out even if they are not from a report.
    """

    checkpoint: list[str] = field(default_factory=lambda: ["shipped"])
    data: Data = field(default_factory=Data)
    out: str = "report"
    baselines: list[Literal["rts", "one_euro", "ukf"]] = field(default_factory=lambda: ["rts", "one_euro", "ukf"])
    device: str | None = None
    overwrite: bool = False


def main(argv: Sequence[str]) -> None:
    lists = argparse.ArgumentParser("trackb evaluate", add_help=False, allow_abbrev=False)
    lists.add_argument("--checkpoint", nargs="+", action="extend")
    lists.add_argument("--baselines", nargs="*", action="extend")
    given, rest = lists.parse_known_args(argv)
    rest += [f"--{name}={json.dumps(words)}" for name, words in vars(given).items() if words is not None]
    options, _ = parse("evaluate", Options, rest)
    if options.data.path is None:
        raise InputError("Name a corpus with --data.path.")
    from trackb.corpus.corpus import Corpus
    from trackb.evaluation import report, tables
    from trackb.evaluation.methods import evaluate
    from trackb.evaluation.statistics import summarise

    out, data = Path(options.out).expanduser(), options.data
    report.refuse_foreign_files(out, options.overwrite)
    corpus = Corpus(options.data.path)
    result = evaluate(
        corpus, options.checkpoint, options.baselines, data.videos == "all", data.skip_faulty, options.device
    )
    summary = summarise(result)
    print(report.scope(summary), tables.main_table(summary).text(), sep="\n\n", end="\n\n")
    if frames := summary["outside_kalman"]["frames"]:
        outside = summary["outside_kalman"]["methods"]
        scores = ", ".join(
            "{} {E_pose:.4f} / {E_pose24:.4f}".format(name, **outside[name]) for name in ("noisy", *result.models)
        )
        print(f"On {frames:,} more frames, outside the Kalman box, E_pose / E_pose24: {scores}.")
    if summary["floor"]:
        print(tables.detail_tables(summary)[0].text(), end="\n\n")
    print(*report.verdicts(summary), *summary["notes"], sep="\n", flush=True)
    report.write_report(result, summary, out)
    print(f"Report: {out / 'report.html'}")
