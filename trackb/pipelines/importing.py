"""Make a corpus from an estimator's files and their ground truth."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from trackb.corpus.columns import tracks_to_table
from trackb.corpus.splits import seeded_split
from trackb.corpus.storage import write_corpus
from trackb.errors import InputError
from trackb.filters.baselines import baseline, sample, with_kalman
from trackb.formats.account import describe, oddities
from trackb.formats.cameras import Cameras
from trackb.formats.conventions import Conventions
from trackb.formats.document import Document
from trackb.formats.grids.grid import NoRows
from trackb.formats.ids import Ids
from trackb.formats.opening import Source, open_source, refuse_unused_columns
from trackb.formats.pairing import by_distance, by_id, rigid
from trackb.formats.pairing.ledger import Ledger
from trackb.formats.pairing.truth import Truth
from trackb.formats.readers import bop, nuscenes
from trackb.outputs import Output
from trackb.tracks.checks import Findings, clean
from trackb.tracks.tracks import Tracks
from trackb.wording import listed, plural

FAR = 0.2  # of the range: estimates that are mostly further off, and by more than their size, are of other objects
MAX_RANGE = 50.0  # metres; further from the origin, boxes are on a map


@dataclass(frozen=True)
class Part:
    """One `--truth`, and its estimates."""

    truth: Path
    estimates: Sequence[Path]
    dims: tuple[float, ...] | None = None
    name: str | None = None  # of the object, for whichever side has no ids
    video: str | None = None  # if it is not the name of the truth's file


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


def _named_apart(parts: Sequence[Part]) -> list[Part]:
    """Files that are all called alike, as in a/groundtruth.txt and b/groundtruth.txt, are named for their folders.

    With `--names`, or with a number in the name, they are objects of one video.
    """
    stems = Counter(part.truth.stem for part in parts if part.truth.is_file() and part.name is None)
    alike = {stem for stem, count in stems.items() if count > 1 and not re.search(r"\d", stem)}
    return [replace(x, video=x.truth.resolve().parent.name) if x.truth.stem in alike else x for x in parts]


def _like_truth(given: Conventions, truth: Document) -> Conventions:
    """Estimates and cameras count the truth's frames, and use the tables of its dataset."""
    given = replace(given, fps=given.fps or truth.fps)
    if truth.grid.container != "json":
        return given
    samples = given.samples or nuscenes.find_samples(truth.path)
    return replace(given, samples=samples, models=given.models or bop.find_models(truth.path))


def _refuse_strangers(tracks: Tracks, rules: Rules, part: Part) -> None:
    """A tracker's ids may be the truth's by chance, and a trajectory may be in a frame of its own."""
    assert tracks.gt is not None and tracks.gt_valid is not None
    both, error = tracks.measured & tracks.gt_valid, (tracks.noisy.center - tracks.gt.center).norm(dim=-1)
    allowed = torch.maximum(tracks.gt.dims.amax(-1), FAR * tracks.gt.center.norm(dim=-1).clamp_max(MAX_RANGE))
    if 2 * (error > allowed.clamp_min(rules.within or by_distance.WITHIN_METRES))[both].sum() > both.sum():
        raise InputError(
            f"The boxes of {part.estimates[0]} lie {error[both].median():.3g} m from their pairs in {part.truth}. "
            "If its ids are a tracker's own, pass --match distance; if it is a trajectory in its own frame, --align. "
            "Otherwise check the units, or keep these pairs with --match id."
        )


def _thin(tracks: Tracks, rules: Rules, ledger: Ledger) -> Tracks:
    """Every nth frame of the tracks that have enough keyframes; with `trim`, from the first of those to the last."""
    ledger.unseen += map(tracks.name, (~tracks.any(tracks.measured)).nonzero()[:, 0].tolist())
    keep = (torch.arange(tracks.frames) - tracks.starts[tracks.track]) % rules.every == 0
    ledger.dropped["by --every"] += int((tracks.measured & ~keep).sum())
    if rules.trim:
        keep &= tracks.spanned(tracks.measured & keep)
    keyframes = tracks.sum((tracks.measured & keep).long())
    ledger.dropped["by --min-keyframes"] += int(keyframes[keyframes < rules.min_keyframes].sum())
    return tracks.where(keep).select((keyframes >= rules.min_keyframes).nonzero()[:, 0])


class _Import:
    """Pairs one part after another, and keeps the account of them all."""

    def __init__(self, rules: Rules, out: Path) -> None:
        self.rules, self.out, self.ledger = rules, out, Ledger()
        self.truths, self.estimates = Source(), Source()
        self.remarks: dict[str, str] = {}  # one on each subject
        self._any_symmetric = False

    @property
    def symmetric(self) -> bool:
        return self._any_symmetric and all(x.symmetric for x in self.truths.documents + self.estimates.documents)

    def _open(self, part: Part, given: Conventions) -> tuple[Source, Source]:
        truths, estimates = open_source(part.truth, given, avoid=self.out), Source()
        if not truths.documents:
            raise NoRows(part.truth)
        if part.video and truths.documents[0].video == part.truth.stem:
            truths.documents = [replace(truths.documents[0], video=part.video)]
        for path in part.estimates:
            estimates.extend(open_source(path, _like_truth(given, truths.documents[0]), avoid=self.out))
        if part.name and truths.documents[0].names[0].object:
            estimates.documents = [x.with_object(part.name) for x in estimates.documents]
        self.truths.extend(truths)
        self.estimates.extend(estimates)
        return truths, estimates

    def pair(self, part: Part, number: int, given: Conventions) -> Tracks:
        rules, given = self.rules, replace(given, dims=part.dims)
        truths, estimates = self._open(part, given)
        truth, found = Truth(truths.documents, given, self.ledger), estimates.documents
        self.ledger.rows += sum(map(len, found))
        only_file = len(found) == 1 and not estimates.empty
        own_ids = any(x.own_ids or (x.score is not None and truths.documents[0].own_ids) for x in found)
        if rules.match == "distance" or (rules.match is None and own_ids and not rules.align):
            tracks = by_distance.pair(truth, found, rules.within, only_file)
        else:
            tracks = by_id.pair(truth, found, given, only_file)
        if rules.align:
            tracks, self.remarks["align"] = rigid.aligned(tracks), "Each video's estimates were aligned to its truth."
        elif rules.match is None and not own_ids:
            _refuse_strangers(tracks, rules, part)

        self._any_symmetric |= truth.symmetric
        if truth.pose_dims and not part.dims:
            assumed = ",".join(f"{side:.3g}" for side in truth.pose_dims)
            self.remarks["dims"] = f"Poses have no size, so they were given one, as if by --dims {assumed}."
        if not truth.has_ids:
            names = [part.name or str(number)] * len(tracks)
            tracks = replace(tracks, object_id=names, category=names if part.name else tracks.category)
        return _thin(tracks, rules, self.ledger)


def _refuse_none_or_twins(tracks: Tracks, first: Part, ledger: Ledger) -> None:
    if not len(tracks):
        raise InputError(
            f"No box of {first.estimates[0]} matches one of {first.truth}. They must agree in video (the file's name, "
            "in a folder), object id and time; or pass --match distance, or lower --min-keyframes.\n"
            + "\n".join(ledger.lines(tracks))
        )
    name, count = Counter(map(tracks.name, range(len(tracks)))).most_common(1)[0]
    if count > 1:
        raise InputError(f"Several of --truth hold {name}. Rename the files, or tell them apart with --names.")


def _validation_videos(tracks: Tracks, wanted: Sequence[str] | None) -> list[str]:
    videos = Ids(tracks.video_id)
    if unknown := [name for name in wanted or () if videos.find(name) is None]:
        raise InputError(
            f"--val-videos names {unknown[0]!r}, which has no track. The videos are like {tracks.video_id[0]!r}."
        )
    return [str(videos.find(name)) for name in wanted] if wanted else seeded_split(tracks.video_id)


def import_corpus(
    parts: Sequence[Part], out: Path, rules: Rules, given: Conventions, camera: Path | None, overwrite: bool
) -> str:
    """Write the corpus, and say how each file was read and what became of each row."""
    job, findings = _Import(rules, out), Findings()
    tracks = Tracks.cat([job.pair(part, number, given) for number, part in enumerate(_named_apart(parts))])
    if not job.estimates.documents:
        raise NoRows(job.estimates.empty[0])
    cameras = Cameras(camera, _like_truth(given, job.truths.documents[0])) if camera else None
    sources = {"the estimates ": job.estimates, "the truth ": job.truths}
    sources["the camera's poses "] = cameras.source if cameras else Source()
    refuse_unused_columns([document for source in sources.values() for document in source.documents], given)
    output = Output(out, "import", [file for source in sources.values() for file in source.files], overwrite)
    _refuse_none_or_twins(tracks, parts[0], job.ledger)
    lines = [line for role, source in sources.items() for line in describe(source, role)] + job.ledger.lines(tracks)

    tracks, _ = clean(cameras.add_to(tracks, findings) if cameras else tracks, findings, job.symmetric)
    findings.raise_faults(parts[0].estimates[0])
    held = _validation_videos(tracks, rules.val_videos)
    training = tracks.select([number for number, video in enumerate(tracks.video_id) if video not in held])
    rts = baseline("rts", sample(training), job.symmetric)
    tracks = with_kalman(tracks, rts(tracks).boxes)
    frame_index = (tracks.seconds / tracks.step_seconds[tracks.track]).round().to(torch.int64)
    write_corpus([tracks_to_table(replace(tracks, frame_index=frame_index), job.symmetric)], output, held)

    size = f"{plural(len(tracks), 'track')} ({tracks.frames:,} frames, {int(tracks.measured.sum()):,} keyframes)"
    remarks = [f"The Kalman box is rts, tuned {'on the training videos' if rts.tuned else 'on each track alone'}."]
    remarks += [*job.remarks.values(), *["The objects are taken to have no symmetry."] * (not job.symmetric)]
    lines.append(f"Wrote {size} to {out}, holding out {listed(held)}.")
    return "\n".join(lines + [f"  {remark}" for remark in remarks + oddities(findings)])
