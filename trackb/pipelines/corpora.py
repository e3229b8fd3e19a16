"""Smooth a corpus into another that has the smoothed_* columns."""

from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

from trackb.corpus.columns import nest, nest_boxes
from trackb.corpus.corpus import Corpus
from trackb.corpus.storage import write_corpus
from trackb.filters.baselines import baseline, tuning_sample
from trackb.models.base import TrackModel
from trackb.models.inference import BULK_FRAMES
from trackb.models.threads import side_by_side
from trackb.outputs import Output
from trackb.pipelines.method import Method
from trackb.tracks.checks import Findings
from trackb.tracks.tracks import Estimate, Tracks
from trackb.wording import plural

THREAD_FRAMES = 5 * BULK_FRAMES // 2  # a shard that one thread smooths while others are read and written


def _poses(corpus: Corpus) -> list[str]:
    return ["extrinsics"] * corpus.has("extrinsics")


def model_inputs(model: TrackModel, corpus: Corpus) -> list[str]:
    """The groups of columns, besides the noisy box, from which `Smoother.estimate` takes a model's prior."""
    if model.prior == "noisy":
        return []
    if model.rts is None and (corpus.has("kalman") or (model.prior == "kalman" and not _poses(corpus))):
        return ["kalman"]
    return _poses(corpus)


def _for_corpus(method: Method, corpus: Corpus) -> tuple[Callable[[Tracks], Estimate], list[str], str]:
    """The function to run, the columns that it reads, and its description."""
    if method.name == "model":
        smoother = method.smoother(corpus.symmetric)
        groups, name = model_inputs(smoother.model, corpus), method.checkpoint or "the shipped weights"
        if smoother.model.rts is not None or "extrinsics" in groups:
            name += " and rts as the Kalman box"
        elif smoother.model.prior == "both" and not groups:
            name += ", without a Kalman box (`--method rts` makes one)"
        return smoother.estimate, groups, name
    training = tuning_sample(corpus, corpus.rows_of(corpus.split().training)) if corpus.has("gt") else None
    chosen = baseline(method.name, training, corpus.symmetric)
    described = f"{method.name} ({'tuned on the training videos' if chosen.tuned else 'self-tuned'})"
    return chosen, _poses(corpus), described


def smooth_corpus(source: str, out: Path, method: Method, skip_faulty: bool = False, overwrite: bool = False) -> str:
    """Write every row and column of a corpus, in order, with the smoothed_* columns, and say what was done."""
    corpus, findings = Corpus(source), Findings()
    output = Output(out, "smooth", [*corpus.files, method.checkpoint], overwrite)
    held = corpus.held_out
    corpus.symmetric &= not method.asymmetric
    run, groups, described = _for_corpus(method, corpus)
    add_kalman = method.name == "rts" and not corpus.has("kalman")

    threaded = method.name == "model" and method.on_cpu
    shards = corpus.shards(frames=THREAD_FRAMES) if threaded else corpus.shards()
    read = ((rows, *corpus.read_sound(rows, groups, findings, skip_faulty)) for rows in shards)

    def new_columns(shard: tuple[np.ndarray, Tracks, np.ndarray]) -> tuple[np.ndarray, pa.Table]:
        rows, tracks, sound = shard
        estimate = run(tracks) if len(tracks) else Estimate(tracks.noisy)
        columns = nest_boxes("smoothed", estimate.boxes, tracks.lengths)
        if method.name == "model":
            unknown = torch.full_like(estimate.boxes.center[:, 0], torch.nan)
            for name, bound in (("center", estimate.center_bound), ("rotation", estimate.angle_bound)):
                columns[f"smoothed_{name}_uncertainty"] = nest(unknown if bound is None else bound, tracks.lengths)
        if add_kalman:
            columns |= nest_boxes("kalman", estimate.boxes, tracks.lengths)
            columns["kalman_valid"] = nest(tracks.spanned(tracks.measured), tracks.lengths)
        table, places = pa.table(columns), np.searchsorted(sound, rows)
        return rows, table if len(sound) == len(rows) else table.take(pa.array(places, mask=~np.isin(rows, sound)))

    def tables(answers: Iterator[tuple[np.ndarray, pa.Table]]) -> Iterator[pa.Table]:
        """Shards hold whole videos, whose rows may be scattered; each is held only until its turn has come."""
        rows, held, written = np.empty(0, np.int64), None, 0
        for shard, table in answers:
            rows, held = np.r_[rows, shard], table if held is None else pa.concat_tables([held, table])
            if (np.diff(rows) < 0).any():
                rows, held = np.sort(rows), held.take(rows.argsort())
            ready = int((rows == written + np.arange(len(rows))).sum())
            original = corpus.table.slice(written, ready)
            whole = original.drop_columns([name for name in original.column_names if name.startswith("smoothed_")])
            for name, column in zip(held.column_names, held.slice(0, ready).columns):
                whole = whole.append_column(name, column)
            yield whole
            rows, held, written = rows[ready:], held.slice(ready), written + ready

    with closing(side_by_side(new_columns, read, len(shards) if threaded else 1)) as answers:
        write_corpus(tables(answers), output, held.validation, held.test)
    extra = " It has the kalman_* columns now." * add_kalman
    return f"Smoothed {plural(len(corpus), 'track')} with {described} into {out}.{extra} {findings.summary()}"
