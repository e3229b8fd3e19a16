"""Smooth a file, or a folder of files, back into its own format."""

import shutil
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from trackb.errors import InputError
from trackb.formats import flips, writing
from trackb.formats.account import describe, oddities
from trackb.formats.cameras import Cameras
from trackb.formats.conventions import Conventions
from trackb.formats.document import Document
from trackb.formats.grids.grid import NoRows
from trackb.formats.grouping import Grouped, group
from trackb.formats.opening import SUFFIXES, open_source, refuse_unused_columns
from trackb.outputs import Output
from trackb.pipelines.changes import Changes, renamings
from trackb.pipelines.method import Method
from trackb.smoother import with_rates
from trackb.tracks import alignment
from trackb.tracks.checks import Findings
from trackb.tracks.tracks import Estimate, Tracks
from trackb.tracks.viewpoint import Viewpoint
from trackb.wording import plural


def _uncertainty_columns(tracks: Tracks, estimate: Estimate) -> dict[str, Tensor]:
    """[F] each. A method that has no bounds gives the rates alone."""
    rates = with_rates(tracks, estimate)
    columns = {"center_uncertainty_m": estimate.center_bound, "rotation_uncertainty_rad": estimate.angle_bound}
    columns |= {f"velocity_{axis}_m_per_s": values for axis, values in zip("xyz", rates.velocity.T)}
    columns |= {f"angular_velocity_{axis}_rad_per_s": values for axis, values in zip("xyz", rates.angular_velocity.T)}
    return {name: values for name, values in columns.items() if values is not None}


class _Smoothing:
    """Smooths one document after another, and keeps the account of them all."""

    def __init__(self, method: Method, given: Conventions, cameras: Cameras | None, skip_faulty: bool) -> None:
        self.method, self.given, self.cameras, self.skip_faulty = method, given, cameras, skip_faulty
        self.findings, self.changes, self.tracks = Findings(), Changes(), 0
        self.remarks: dict[str, None] = {}  # each is made once
        self._estimator = cache(method.estimator)

    def _group(self, document: Document) -> tuple[Document, Grouped]:
        """Poses whose flips move their origin are smoothed as the point that those flips leave in place."""
        grouped = group(document, self.given, self.findings, self.skip_faulty)
        if document.dims is None and not grouped.symmetric:
            self.remarks["Poses are taken to have no symmetry, so a flip is an outlier."] = None
        elif document.dims is None and self.given.center is None and (pivots := flips.pivots(grouped.tracks)).any():
            document = document.centered(pivots[grouped.tracks.track[grouped.frame]])
            grouped = group(document, self.given, Findings(), self.skip_faulty)
            first = ",".join(f"{x:.3f}" for x in pivots[pivots.any(-1)][0])
            self.remarks[f"The poses flip about a point off their origin, as if by --center={first}."] = None
        for reason, rows in document.untracked.items():
            self.findings.oddities[f"{reason}, left alone"] += int(rows.sum())
        return document, grouped

    def _estimate(self, tracks: Tracks, symmetric: bool) -> Estimate:
        if self.cameras is not None:
            tracks = self.cameras.add_to(tracks, self.findings)
            if Viewpoint.of(tracks) is Viewpoint.POSES:
                raise InputError(
                    f"The boxes lie along the path in {self.cameras.path}, so they are in its world's frame "
                    "already. Drop --camera."
                )
        estimate = self._estimator(symmetric, self.cameras is not None)(tracks)
        boxes = estimate.boxes
        if symmetric:  # a file's columns mean what they meant, whatever a model learned to call the axes
            votes = alignment.count_votes(tracks, renamings(boxes.R, tracks.noisy.R), tracks.measured)
            if (labelling := alignment.elect(votes)).any():
                boxes = boxes.relabel(labelling[tracks.track])
        return replace(estimate, boxes=boxes)

    def run(self, document: Document, path: Path, container: str, with_uncertainty: bool) -> None:
        document, grouped = self._group(document)
        tracks, frame = grouped.tracks, torch.from_numpy(grouped.frame)
        estimate = self._estimate(tracks, grouped.symmetric)
        self.changes.add(tracks, estimate.boxes, grouped.symmetric)
        self.tracks += len(tracks)
        answered = (frame >= 0) & tracks.any(tracks.measured)[tracks.track[frame]]
        columns = _uncertainty_columns(tracks, estimate) if with_uncertainty else {}
        more = {name: np.where(answered, values[frame].double(), np.nan) for name, values in columns.items()}
        boxes = estimate.boxes[frame]
        boxes.assign(~answered, boxes[~answered].only(torch.tensor(False)))
        writing.write(document, boxes, more, path, container)
        if columns:
            self.remarks[f"Added {', '.join(columns)}."] = None

    def lines(self, out: Path) -> list[str]:
        name = self.method.name if self.method.name != "model" else self.method.checkpoint or "the shipped weights"
        said = [str(self.changes), *self.remarks, *oddities(self.findings)]
        return [f"Smoothed {plural(self.tracks, 'track')} with {name} into {out}.", *(f"  {line}" for line in said)]


def smooth_files(
    path: Path,
    out: Path,
    method: Method,
    given: Conventions,
    *,
    camera: Path | None = None,
    with_uncertainty: bool = False,
    skip_faulty: bool = False,
    overwrite: bool = False,
) -> str:
    """Smooth a file, or each file of a folder, and say how it was read and what was changed."""
    source = open_source(path, given, avoid=out)
    if not source.documents:
        raise NoRows(path)
    cameras = Cameras(camera, replace(given, fps=given.fps or source.documents[0].fps)) if camera else None
    camera_files = cameras.source.files if cameras else []
    refuse_unused_columns(source.documents + (cameras.source.documents if cameras else []), given)
    output = Output(out, "smooth", [*source.files, *camera_files, method.checkpoint], overwrite)

    whole = source.is_one(path)
    places = [Path() if whole else document.path.relative_to(path) for document in source.documents]
    if not whole and out.suffix.lower() in SUFFIXES:
        raise InputError(f"{path} is a folder of files, which is answered with a folder. Name one for --out.")
    containers = [writing.container_for(x, out / place, with_uncertainty) for x, place in zip(source.documents, places)]
    smoothing = _Smoothing(method, given, cameras, skip_faulty)
    with output.staged() as draft:
        for document, place, container in zip(source.documents, places, containers):
            (draft / place).parent.mkdir(parents=True, exist_ok=True)
            smoothing.run(document, draft / place, container, with_uncertainty)
        if not smoothing.changes.boxes:
            raise InputError(f"No row of {path} holds a whole box. Look for a column with no values.")
        for file in source.empty:  # a benchmark's scorer wants a file for every video
            (draft / file.relative_to(path)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, draft / file.relative_to(path))
    read = describe(source) + (describe(cameras.source, "the camera's poses ") if cameras else [])
    return "\n".join(read + smoothing.lines(out))
