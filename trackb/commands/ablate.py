"""`trackb ablate`."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, stdev

from trackb.commands.options import split_configs
from trackb.commands.train import configure
from trackb.outputs import Output

RUNS = {
    "reference-noisy": ["--config=reference"],
    "reference-kalman": ["--config=reference", "--data.prior=kalman"],
    "noisy": ["--config=noisy"],
    "kalman": ["--config=kalman"],
    "both": ["--config=both"],
}
KEYS = ("E_pose", "E_pose24", "IoU", "accel_mm", "wobble_deg")


def main(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        "trackb ablate",
        description="Train the reference model and the default one on each prior, and print one table.",
        epilog="Other options go to every `trackb train`. Run the command again to resume. Each run's last "
        "checkpoint is scored, so the validation videos choose nothing.",
        allow_abbrev=False,
    )
    parser.add_argument("--data.path", dest="corpus", required=True, help="the corpus")
    parser.add_argument("--out", type=Path, required=True, help="a folder for the runs and ablation.md")
    parser.add_argument("--seeds", type=int, default=1, choices=range(1, 101), metavar="N", help="runs of each")
    parser.add_argument("--only", nargs="+", choices=RUNS, default=list(RUNS), help="the rows to train")
    args, rest = parser.parse_known_args(argv)
    runs = {
        name: [
            configure(
                [
                    *RUNS[name],
                    *rest,
                    f"--data.path={args.corpus}",
                    f"--seed={n}",
                    f"--run_dir={args.out / f'{name}-{n}'}",
                ]
            )
            for n in range(args.seeds)
        ]
        for name in args.only
    }
    configs = [config for seeds in runs.values() for config in seeds]
    from trackb.corpus.corpus import Corpus
    from trackb.evaluation.methods import evaluate
    from trackb.evaluation.tables import Table, number
    from trackb.training.cluster import placement
    from trackb.training.fit import fit
    from trackb.training.run_folder import RunFolder

    if placement(configs[0].trainer)[0]["strategy"] != "auto":
        parser.error("it trains on one device; launch `trackb train` for each run to use more")
    corpus = Corpus(args.corpus)
    inputs = [*corpus.files, *split_configs(rest)[0], *(config.init_from for config in configs)]
    out = Output(args.out / "ablation.md", "ablate", inputs, overwrite=True)
    for config in configs:
        RunFolder(Path(str(config.run_dir)).expanduser()).refuse_others_files(inputs, "--out")

    last = [str(fit(config).with_name("last.ckpt")) for config in configs]
    data = configs[0].data
    result = evaluate(corpus, last, skip_faulty=data.skip_faulty, rts_as_kalman=data.kalman == "rts")
    models = iter(result.models)
    groups = {"noisy box": ["noisy"], "Kalman box": ["kalman"]} | {
        name: [next(models) for _ in runs[name]] for name in runs
    }

    def cell(methods: list[str], key: str) -> str:
        values = [result.methods[method].figures[key] for method in methods]
        return number(fmean(values)) + (f" ± {number(stdev(values))}" if len(values) > 1 else "")

    table = Table(
        "Ablation", ["method", *KEYS], [[name, *(cell(x, key) for key in KEYS)] for name, x in groups.items()]
    )
    with out.staged() as draft:
        draft.write_text("\n\n".join([table.markdown(), *result.warnings]) + "\n", encoding="utf-8")
    print("", *result.warnings, result.split, table.text(), sep="\n")
