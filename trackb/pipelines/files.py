"""Smooth a file, or a folder of files, back into its own format."""

from functools import cache
from pathlib import Path

from trackb.filters.baselines import baseline
from trackb.formats.document import Conventions
from trackb.formats.opening import read_documents
from trackb.geometry.labellings import nearest_labelling
from trackb.outputs import Output
from trackb.pipelines.method import Method
from trackb.tracks import alignment
from trackb.tracks.checks import Findings


def smooth_files(source: Path, out: Path, method: Method, conventions: Conventions, overwrite: bool = False) -> str:
    """Smooth a file, or each file of a folder, and say what was done."""
    output = Output(out, "smooth", [source, method.checkpoint], overwrite)
    documents, findings, count = read_documents(source, conventions), Findings(), 0
    load = cache(method.smoother)
    with output.staged() as draft:
        for document in documents:
            symmetric, boxes = document.symmetric and not method.asymmetric, document.boxes(conventions)
            if len(boxes):
                tracks, rows = document.tracks(conventions, findings, symmetric)
                run = load(symmetric).estimate if method.name == "model" else baseline(method.name, None, symmetric)
                smoothed = run(tracks).boxes
                if symmetric:  # a file's columns mean what they meant, whatever a model learned to call the axes
                    votes = alignment.count_votes(
                        tracks, nearest_labelling(smoothed.R, tracks.noisy.R), tracks.measured
                    )
                    smoothed = smoothed.relabel(alignment.elect(votes)[tracks.track])
                boxes, count = smoothed[rows.argsort()], count + len(tracks)
            one_of_many = source.is_dir() and document.path.is_file()
            if one_of_many:
                draft.mkdir(exist_ok=True)
            document.write(boxes, draft / document.path.name if one_of_many else draft)
    return f"Smoothed {count:,} tracks into {out}. {findings.summary()}"
