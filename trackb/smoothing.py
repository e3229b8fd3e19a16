"""Smooth what is on disk, with a model or a classical method, and write it back in the same form."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import torch

from trackb.atomic import staged
from trackb.data import alignment
from trackb.data.checks import Findings
from trackb.data.columns import nest, nest_boxes
from trackb.data.formats.document import Conventions
from trackb.data.formats.opening import read_documents
from trackb.data.tracks import Estimate, Tracks
from trackb.filters.baselines import baseline, tuning_sample
from trackb.geometry.labellings import nearest_labelling
from trackb.smoother import Smoother

if TYPE_CHECKING:
    from trackb.data.corpus import Corpus


@dataclass(frozen=True)
class Method:
    """What to smooth with."""

    name: str = "model"
    checkpoint: str | None = None
    device: str | None = None
    asymmetric: bool = False

    def smoother(self, symmetric: bool) -> Smoother:
        """The model. It treats objects as symmetric only if it was trained to, and they are."""
        device = self.device or ("cuda" if torch.cuda.is_available() else "cpu")
        return Smoother.load(self.checkpoint, device, None if symmetric and not self.asymmetric else False)


def smooth_files(source: Path, out: Path, method: Method, conventions: Conventions, overwrite: bool = False) -> str:
    """Smooth a file, or each file of a folder, and say what was done."""
    documents, findings, count = read_documents(source, conventions), Findings(), 0
    load = cache(method.smoother)
    with staged(out, overwrite) as draft:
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


def _for_corpus(method: Method, corpus: "Corpus") -> tuple[Callable[[Tracks], Estimate], list[str], str]:
    """The function to run, the columns that it reads, and its description."""
    if method.name == "model":
        smoother = method.smoother(corpus.symmetric)
        prior, name = smoother.model.prior, method.checkpoint or "the shipped weights"
        if prior == "both" and not corpus.has("kalman"):
            return smoother.estimate, [], f"{name}, without a Kalman box (`--method rts` makes one)"
        return smoother.estimate, ["kalman"] * (prior != "noisy"), name
    training = tuning_sample(corpus, corpus.training_rows(corpus.validation_videos()))
    chosen = baseline(method.name, training, corpus.symmetric)
    described = f"{method.name}, {'tuned on the training videos' if chosen.tuned else 'at its defaults'}"
    return chosen, ["extrinsics"] * corpus.has("extrinsics"), described


def smooth_corpus(source: str, out: Path, method: Method, skip_faulty: bool = False, overwrite: bool = False) -> str:
    """Write every row and column of a corpus, in order, with the smoothed_* columns, and say what was done."""
    from trackb.data.corpus import ADVICE, Corpus  # `datasets` takes a second to import, and files do not need it
    from trackb.data.storage import write_corpus

    corpus, findings = Corpus(source), Findings()
    corpus.symmetric &= not method.asymmetric
    run, groups, described = _for_corpus(method, corpus)
    add_kalman = method.name == "rts" and not corpus.has("kalman")

    def new_columns(rows: np.ndarray) -> tuple[np.ndarray, pa.Table]:
        tracks, sound = corpus.read_sound(rows, groups, findings)
        if not skip_faulty:
            findings.raise_faults(source, f"{ADVICE} --skip-faulty gives them nulls.")
        estimate = run(tracks) if len(tracks) else Estimate(tracks.noisy)
        columns = nest_boxes("smoothed", estimate.boxes, tracks.lengths)
        if method.name == "model":
            unknown = torch.full_like(estimate.boxes.center[:, 0], torch.nan)
            for name, bound in (("center", estimate.center_bound), ("rotation", estimate.angle_bound)):
                columns[f"smoothed_{name}_uncertainty"] = nest(unknown if bound is None else bound, tracks.lengths)
        if add_kalman:
            columns |= nest_boxes("kalman", estimate.boxes, tracks.lengths)
            columns["kalman_valid"] = nest(tracks.spanned(tracks.measured), tracks.lengths)
        places = np.searchsorted(sound, rows)
        return rows, pa.table(columns).take(pa.array(places, mask=~np.isin(rows, sound)))

    def tables() -> Iterator[pa.Table]:
        """Shards hold whole videos, whose rows may be scattered; each is held only until its turn has come."""
        rows, held, written = np.empty(0, np.int64), None, 0
        for shard, table in map(new_columns, corpus.shards()):
            rows, held = np.r_[rows, shard], table if held is None else pa.concat_tables([held, table])
            order = rows.argsort()
            ready = int((rows[order] == written + np.arange(len(rows))).sum())
            original = corpus.table.slice(written, ready)
            whole = original.drop_columns([name for name in original.column_names if name.startswith("smoothed_")])
            for name, column in zip(held.column_names, held.take(order[:ready]).columns):
                whole = whole.append_column(name, column)
            yield whole
            rows, held, written = rows[order[ready:]], held.take(order[ready:]), written + ready

    write_corpus(tables(), out, corpus.stored_validation_videos(strict=False), overwrite)
    findings.oddities["faulty tracks, left null"] = len({fault.track for fault in findings.faults})
    extra = " It has the kalman_* columns now." * add_kalman
    return f"Smoothed {len(corpus):,} tracks with {described} into {out}.{extra} {findings.summary()}"
