"""Make a corpus from an estimator's files and their ground truth."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from trackb.corpus.columns import tracks_to_table
from trackb.corpus.splits import seeded_split
from trackb.corpus.storage import write_corpus
from trackb.errors import InputError
from trackb.filters.baselines import baseline, sample, with_kalman
from trackb.formats import pairing
from trackb.formats.account import counted, describe, listed, plural
from trackb.formats.cameras import Cameras
from trackb.formats.conventions import Conventions
from trackb.formats.document import Document
from trackb.formats.grids.grid import NoRows
from trackb.formats.ids import Ids
from trackb.formats.opening import Source, open_source, refuse_unused_columns
from trackb.formats.pairing import Ledger, Pairing
from trackb.formats.readers import bop, nuscenes
from trackb.outputs import Output
from trackb.tracks.checks import Findings, clean
from trackb.tracks.tracks import Tracks

FAR = 0.2  # of the range: estimates that are mostly further off, and by more than their size, are of other objects
MAX_RANGE = 50.0  # metres; further from the origin, boxes are on a map


@dataclass(frozen=True)
class Part:
    """One `--truth`, and its estimates."""

    truth: Path
    estimates: Sequence[Path]
    dims: tuple[float, ...] | None = None
    name: str | None = None


@dataclass(frozen=True)
class Rules:
    """How rows are paired, and which are kept. Each is an option of `trackb import`."""

    match: str | None = None
    within: float | None = None
    align: bool = False
    every: int = 1
    trim: bool = False
    min_keyframes: int = 1
    val_videos: Sequence[str] | None = None


def _like_truth(given: Conventions, truth: Document) -> Conventions:
    """Estimates count the truth's frames, and use the tables of its dataset."""
    samples = truth.path.with_name(nuscenes.SAMPLES) if truth.path.suffix == ".json" else None
    return replace(
        given,
        fps=given.fps or truth.fps,
        samples=given.samples or (samples if samples and samples.is_file() else None),
        models=given.models or (bop.find_models(truth.path) if truth.path.suffix == ".json" else None),
    )


def _refuse_strangers(tracks: Tracks, rules: Rules, part: Part) -> None:
    """A tracker's ids may be the truth's by chance, and a trajectory may be in a frame of its own."""
    assert tracks.gt is not None and tracks.gt_valid is not None
    both, error = tracks.measured & tracks.gt_valid, (tracks.noisy.center - tracks.gt.center).norm(dim=-1)
    allowed = torch.maximum(tracks.gt.dims.amax(-1), FAR * tracks.gt.center.norm(dim=-1).clamp_max(MAX_RANGE))
    if 2 * (error > allowed.clamp_min(rules.within or pairing.WITHIN_METRES))[both].sum() > both.sum():
        raise InputError(
            f"The boxes of {part.estimates[0]} lie {error[both].median():.3g} m from their pairs in {part.truth}. "
            "If its ids are a tracker's own, pass --match distance; if it is a trajectory in its own frame, --align. "
            "Otherwise check the units, or keep these pairs with --match id."
        )


class _Import:
    """Pairs one part after another, and keeps the account of them all."""

    def __init__(self, rules: Rules, out: Path) -> None:
        self.rules, self.out, self.ledger = rules, out, Ledger()
        self.truths, self.estimates = Source(), Source()
        self.symmetric, self.never_symmetric = False, False
        self.methods: dict[str, None] = {}

    def _open(self, paths: Sequence[Path], given: Conventions, total: Source) -> list[Document]:
        sources = [open_source(path, given, avoid=self.out) for path in paths]
        total.empty += [file for source in sources for file in source.empty]
        total.passed_over += [file for source in sources for file in source.passed_over]
        total.documents += (documents := [document for source in sources for document in source.documents])
        self.never_symmetric |= not all(document.symmetric for document in documents)
        return documents

    def pair(self, part: Part, number: int, given: Conventions) -> Tracks:
        rules, given = self.rules, replace(given, dims=part.dims)
        if not (truths := self._open([part.truth], given, self.truths)):
            raise NoRows(part.truth)
        estimates = self._open(part.estimates, _like_truth(given, truths[0]), self.estimates)
        self.ledger.rows += sum(map(len, estimates))
        pairs = Pairing(truths, given, self.ledger)
        own_ids = any(x.own_ids or (x.score is not None and truths[0].own_ids) for x in estimates)
        match = rules.match or ("distance" if own_ids and not rules.align else "id")
        self.methods["category and distance" if match == "distance" else "id and time"] = None
        if match == "distance":
            pairs.by_distance(estimates, rules.within)
        for document in estimates if match == "id" else ():
            pairs.by_id(document, only_file=len(estimates) == 1 and not self.estimates.empty)
        tracks, self.symmetric = pairs.tracks(), self.symmetric or pairs.symmetric
        if rules.align:
            tracks = pairing.aligned(tracks)
        elif match == "id" and rules.match is None:
            _refuse_strangers(tracks, rules, part)
        if not truths[0].names[0].object:
            names = [part.name or str(number)] * len(tracks)
            tracks = replace(tracks, object_id=names, category=names if part.name else tracks.category)
        return pairing.thin(tracks, rules.every, rules.trim, rules.min_keyframes, self.ledger)

    def lines(self, tracks: Tracks) -> list[str]:
        ledger, keyframes = self.ledger, int(tracks.measured.sum())
        lists = {
            "Taken for the truth's ids": [f"{ours} as {theirs}" for ours, theirs in ledger.respelt.items()],
            "Estimates with no truth": list(dict.fromkeys(ledger.strangers)),
            "Truth with no estimate": ledger.unseen,
            "Videos left with no track": sorted(ledger.videos - set(tracks.video_id)),
        }
        lines = [f"Paired {keyframes:,} of {plural(ledger.rows, 'estimate')}, by {' or '.join(self.methods)}."]
        lines += [f"  Dropped estimates {counted(ledger.dropped)}."] * any(ledger.dropped.values())
        lines += [f"  The truth was interpolated to {plural(ledger.interpolated, 'frame')}."] * bool(
            ledger.interpolated
        )
        lines += ["  Each video's estimates were aligned rigidly to its truth."] * self.rules.align
        return lines + [f"  {what}: {listed(names)}." for what, names in lists.items() if names]


def _validation_videos(tracks: Tracks, wanted: Sequence[str] | None) -> list[str]:
    videos = Ids(tracks.video_id)
    for unknown in (name for name in wanted or () if videos.find(name) is None):
        raise InputError(
            f"--val-videos names {unknown!r}, which has no track. The videos are like {tracks.video_id[0]!r}."
        )
    return [str(videos.find(name)) for name in wanted] if wanted else seeded_split(tracks.video_id)


def import_corpus(
    parts: Sequence[Part],
    out: Path,
    rules: Rules,
    given: Conventions,
    camera: Path | None = None,
    overwrite: bool = False,
) -> str:
    """Write the corpus, and say how each file was read and what became of each row."""
    job, findings = _Import(rules, out), Findings()
    tracks = Tracks.cat([job.pair(part, number, given) for number, part in enumerate(parts)])
    cameras = Cameras(camera, _like_truth(given, job.truths.documents[0])) if camera else None
    sources = {"the estimates ": job.estimates, "the truth ": job.truths} | (
        {"the camera's poses ": cameras.source} if cameras else {}
    )
    refuse_unused_columns([document for source in sources.values() for document in source.documents], given)
    output = Output(out, "import", [file for source in sources.values() for file in source.files], overwrite)
    if not len(tracks):
        raise InputError(
            f"No box of {parts[0].estimates[0]} matches one of {parts[0].truth}. They must agree in video (the file's "
            "name, in a folder), object id and time; or pass --match distance, or lower --min-keyframes.\n"
            + "\n".join(job.lines(tracks))
        )
    paired, symmetric = job.lines(tracks), job.symmetric and not job.never_symmetric
    tracks, _ = clean(cameras.add_to(tracks, findings) if cameras else tracks, findings, symmetric)
    findings.raise_faults(parts[0].estimates[0])
    held = _validation_videos(tracks, rules.val_videos)
    training = tracks.select([number for number, video in enumerate(tracks.video_id) if video not in held])
    rts = baseline("rts", sample(training), symmetric)
    tracks = with_kalman(tracks, rts(tracks).boxes)
    frame_index = (tracks.seconds / tracks.step_seconds[tracks.track]).round().to(torch.int64)
    write_corpus([tracks_to_table(replace(tracks, frame_index=frame_index), symmetric)], output, held)

    read = [line for role, source in sources.items() for line in describe(source, role)]
    wrote = (
        f"Wrote {plural(len(tracks), 'track')} ({tracks.frames:,} frames, {int(tracks.measured.sum()):,} keyframes) to "
        f"{out}, holding out {listed(held)}."
    )
    notes = [
        f"  The Kalman box is rts, {'tuned on the training videos' if rts.tuned else 'not tuned on ground truth'}.",
        *["  The objects are taken to have no symmetry."] * (not symmetric),
        *[f"  {findings.summary()}"] * any(findings.oddities.values()),
    ]
    return "\n".join([*read, *paired, wrote, *notes])
