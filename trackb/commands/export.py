"""`trackb export`."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from trackb.outputs import Output


def main(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("trackb export", description="Export a model.", allow_abbrev=False)
    parser.add_argument("--checkpoint", help="the model (default: the shipped weights)")
    parser.add_argument("--out", type=Path, required=True, help="FILE.onnx, or FILE.pt for weights without their run")
    parser.add_argument("--without-kalman", action="store_true", help="make a both-prior model read the noisy box only")
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier export at --out")
    args = parser.parse_args(argv)
    if args.out.suffix not in (".onnx", ".pt"):
        parser.error("--out must end in .onnx or .pt")
    from trackb.models.checkpoint import bare_weights, checkpoint_file, read_checkpoint, restore_model, write_checkpoint
    from trackb.provenance import earlier_digests

    source = checkpoint_file(args.checkpoint)
    out = Output(args.out, "export", [source], args.overwrite)
    model = restore_model(checkpoint := read_checkpoint(source))
    digests, untraced = earlier_digests(checkpoint)
    model.trained_on |= digests
    if args.without_kalman:
        if model.prior == "kalman":
            parser.error("this model reads only the Kalman box")
        model.prior, model.rts = "noisy", None
    with out.staged() as draft:
        if args.out.suffix == ".pt":
            write_checkpoint(bare_weights(model), draft)
        else:
            from trackb.models.onnx import export_onnx

            export_onnx(model, draft, optional_kalman=args.checkpoint in (None, "shipped"))
    print(f"Wrote {args.out}")
    if untraced:
        print("The corpus that it trained on has moved or changed, so a report cannot tell which videos it has seen.")
