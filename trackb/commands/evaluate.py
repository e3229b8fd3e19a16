"""`trackb evaluate`."""

import argparse
import json
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from trackb.commands.options import parse
from trackb.errors import InputError


@dataclass
class Data:
    """The corpus.

    Args:
        path: A saved Dataset or DatasetDict, a Parquet file or folder, or a Hub id.
        videos: Which videos to score. With all, none is left to tune the baselines on.
        kalman: Where the Kalman box comes from: the corpus's columns, or rts, tuned on the other videos.
        skip_faulty: Leave faulty tracks out and count them, rather than stop.
    """

    path: str | None = None
    videos: Literal["validation", "all"] = "validation"
    kalman: Literal["columns", "rts"] = "columns"
    skip_faulty: bool = False


@dataclass
class Options:
    """Compare checkpoints with the Kalman box and the classical baselines, and write a report.

    Args:
        checkpoint: One or more checkpoints, separated by spaces; `shipped` is the package's own weights.
        out: The report's folder. A report there of the same checkpoints and corpus is refreshed.
        baselines: Classical methods to tune and score, separated by spaces; none if the option stands alone.
        device: cpu or cuda. By default, a GPU if there is one.
        overwrite: Replace a report in --out even if it is of another checkpoint or corpus.
    """

    checkpoint: list[str] = field(default_factory=lambda: ["shipped"])
    data: Data = field(default_factory=Data)
    out: str = "report"
    baselines: list[Literal["rts", "one_euro", "ukf"]] = field(default_factory=lambda: ["rts", "one_euro", "ukf"])
    device: str | None = None
    overwrite: bool = False


def _view_command(options: Options) -> str:
    """The command that shows a track as the report does, from any folder."""

    def anywhere(name: str) -> str:
        path = Path(name).expanduser()
        return str(path.absolute()) if name != "shipped" and path.exists() else name

    words = ["trackb", "view", anywhere(str(options.data.path))]
    words += [f"--checkpoint={anywhere(name)}" for name in options.checkpoint if options.checkpoint != ["shipped"]]
    return shlex.join(words + ["--data.kalman=rts"] * (options.data.kalman == "rts"))


def main(argv: Sequence[str]) -> None:
    lists = argparse.ArgumentParser("trackb evaluate", add_help=False, allow_abbrev=False)
    lists.add_argument("--checkpoint", nargs="+", action="extend")
    lists.add_argument("--baselines", nargs="*", action="extend")
    given, rest = lists.parse_known_args(argv)
    rest += [f"--{name}={json.dumps(words)}" for name, words in vars(given).items() if words is not None]
    options, _ = parse("evaluate", Options, rest)
    if options.data.path is None:
        raise InputError("Name a corpus with --data.path.")
    if not options.checkpoint:
        raise InputError("Name at least one --checkpoint.")
    from trackb.corpus.corpus import Corpus
    from trackb.evaluation import report
    from trackb.evaluation.methods import evaluate
    from trackb.evaluation.statistics import summarise
    from trackb.evaluation.subject import refreshes, subject_of
    from trackb.outputs import Output

    folder, data, corpus = Path(options.out).expanduser(), options.data, Corpus(options.data.path)

    def output(subject: dict[str, Any]) -> Output:
        replace = options.overwrite or refreshes(folder, subject)
        return Output(folder, "evaluate", [*corpus.files, *options.checkpoint], replace, report.FILES)

    if folder.exists():  # refuse before the work, if the names are enough to tell
        output(subject_of(corpus, options.checkpoint))
    result = evaluate(
        corpus,
        options.checkpoint,
        options.baselines,
        every_video=data.videos == "all",
        skip_faulty=data.skip_faulty,
        device=options.device,
        rts_as_kalman=data.kalman == "rts",
    )
    summary = summarise(result)
    print(report.printout(summary), flush=True)
    report.write_report(result, summary, output(summary), _view_command(options))
    print(f"Report: {folder / 'report.html'}")
