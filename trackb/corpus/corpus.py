"""A corpus: one row for each object in each video, read into `Tracks` a few videos at a time."""

import hashlib
from collections import Counter
from collections.abc import Collection, Iterable
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

from trackb.corpus import columns, storage
from trackb.corpus.locations import locate
from trackb.corpus.splits import HeldOut, Split, held_out, make_split
from trackb.errors import InputError
from trackb.geometry.boxes import Boxes
from trackb.tracks.checks import Fault, Findings, clean, refuse_long
from trackb.tracks.times import as_nanoseconds, not_nanoseconds
from trackb.tracks.tracks import Tracks, track_name
from trackb.tracks.viewpoint import Viewpoint

SHARD_FRAMES = 500_000
SCAN_FRAMES = 30_000  # for one pass of simple arithmetic, which is fastest on shards that stay in the cache
_ADVICE = "`trackb check` lists every fault."
_SAMPLE_TRACKS, _SAMPLE_FRAMES = 200, 50_000  # from which the frame of the boxes is judged
_ALWAYS = ["video_id", "object_id", "timestamps_ns", "measured_mask", *columns.box_columns("noisy")]
# What a job can ask for beside the noisy box. Any other name is a column with one number a frame.
_GROUPS = {
    "kalman": [*columns.box_columns("kalman"), "kalman_valid"],
    "gt": columns.box_columns("gt"),
    "extrinsics": [columns.EXTRINSICS],
    "frame_index": ["step1_index"],
}
_SHAPES = {columns.EXTRINSICS: (4, 4)} | {
    f"{source}_{part}": shape for source in ("noisy", "kalman", "gt") for part, shape in columns.BOX_SHAPES.items()
}
_EXACT = {"timestamps_ns": np.int64, "step1_index": np.int64, "measured_mask": bool, "kalman_valid": bool}


class Corpus:
    """A memory-mapped corpus. Opening it reads names and lengths only."""

    def __init__(self, source: str | Path) -> None:
        self.source, self._location = str(source), locate(source)
        self.path = self._location.path
        splits, self.files = storage.open_splits(self._location)
        try:
            self.table = pa.concat_tables(splits.values(), promote_options="permissive")
        except pa.ArrowException as error:
            raise InputError(f"{source}: its splits have unlike columns ({error}). Give them one schema.") from error
        if not len(self.table):
            raise InputError(f"{source} has no rows. Name a corpus with at least one track.")
        self._require(_ALWAYS)
        self._split_rows = {name: len(table) for name, table in splits.items()}
        self.video_id, self.object_id, self.category = map(self.text, ("video_id", "object_id", "category"))
        self.lengths = columns.list_lengths(self.table["timestamps_ns"]).clip(0)
        longest = int(self.lengths.argmax())
        refuse_long(f"{source}: {track_name(self.video_id[longest], self.object_id[longest])}", self.lengths[longest])

    def __len__(self) -> int:
        return len(self.table)

    def text(self, column: str) -> list[str]:
        """A column of names; empty strings where it is null or missing."""
        if column not in self.table.column_names:
            return [""] * len(self)
        return ["" if value is None else str(value) for value in self.table[column].to_pylist()]

    @cached_property
    def symmetric(self) -> bool:
        """Whether renaming an object's axes leaves its pose the same: true unless a column `symmetric` says not."""
        stated = set(self.table["symmetric"].to_pylist()) if self.has("symmetric") else {True}
        if len(stated) > 1:
            raise InputError(f"{self.source}: column symmetric has several values. Make one corpus for each.")
        return stated.pop() is not False

    def has(self, group: str) -> bool:
        """Whether the corpus has kalman, gt, extrinsics, frame_index, or a column of another name."""
        return any(name in self.table.column_names for name in _GROUPS.get(group, [group]))

    def can_read(self, group: str) -> bool:
        """Whether all of a group's columns are there, and of the right type."""
        return not any(map(self._unusable, _GROUPS.get(group, [group])))

    @cached_property
    def identity(self) -> str:
        """A digest of the tracks' names and lengths, by which a run knows its corpus wherever it has moved."""
        return hashlib.sha256(repr((self.video_id, self.object_id, self.lengths.tolist())).encode()).hexdigest()[:16]

    def _unusable(self, name: str) -> str | None:
        """Why a column cannot be read, if it cannot."""
        if name not in self.table.column_names:
            remedy = "Add it; docs/data.md has the schema"
            if name.startswith("kalman"):
                remedy = "Make the kalman_* columns with `trackb smooth --method rts`, or use the noisy prior"
            return f"column {name} is missing. {remedy}."
        shape = _SHAPES.get(name, ())
        if not name.endswith("_id") and columns.depth(self.table[name]) != 1 + len(shape):
            expected = ", ".join(map(str, ("T", *shape)))
            return f"column {name} has type {self.table[name].type}. Store [{expected}] numbers a row."
        return None

    def _require(self, names: Iterable[str]) -> None:
        for problem in filter(None, map(self._unusable, names)):
            raise InputError(f"{self.source}: {problem}")

    @cached_property
    def viewpoint(self) -> Viewpoint:
        """Whether the boxes are in the camera frame or a map's: one answer, whichever rows a job reads."""
        rows = np.arange(0, len(self), -(-len(self) // _SAMPLE_TRACKS))
        rows = rows[:: min(len(rows), max(1, self.lengths[rows].sum() // _SAMPLE_FRAMES))]
        groups = filter(self.can_read, ("gt", "extrinsics"))
        return Viewpoint.of(self.read_sound(rows, groups, Findings())[0])

    @cached_property
    def held_out(self) -> HeldOut:
        """The ids that val_video_ids.json and the corpus's own splits hold out, unchecked."""
        videos = iter(self.video_id)
        parts = {name: set(islice(videos, rows)) for name, rows in self._split_rows.items()}
        return held_out(parts, *self._location.split_folders())

    def split(self, fraction: float | None = None, seed: int = 0) -> Split:
        """The corpus's own split, or else a seeded one. Give `fraction` only if the user did."""
        return make_split(self.video_id, self.held_out, fraction, seed)

    def rows_of(self, videos: Collection[str]) -> np.ndarray:
        """The rows of these videos."""
        wanted = set(videos)
        return np.flatnonzero([video in wanted for video in self.video_id])

    def training_rows(self, validation_videos: Collection[str]) -> np.ndarray:
        """The rows of every video that is neither among these nor held out by the corpus."""
        return self.rows_of(set(self.video_id) - {*validation_videos, *self.held_out.validation, *self.held_out.test})

    def shards(
        self, rows: np.ndarray | None = None, frames: int = SHARD_FRAMES, rng: np.random.Generator | None = None
    ) -> list[np.ndarray]:
        """`rows` in like-sized groups of whole videos, of about `frames` frames at most; `rng` shuffles the videos."""
        by_video: dict[str, list[int]] = {}
        for row in range(len(self)) if rows is None else rows.tolist():
            by_video.setdefault(self.video_id[row], []).append(row)
        videos = list(by_video.values())
        if not videos:
            return []
        if rng is not None:
            rng.shuffle(videos)
        sizes = np.array([self.lengths[video].sum() for video in videos]).clip(1)
        count = -(-sizes.sum() // frames)
        shard = np.repeat((sizes.cumsum() - sizes) * count // sizes.sum(), [len(video) for video in videos])
        return [np.sort(part) for part in np.split(np.concatenate(videos), np.flatnonzero(np.diff(shard)) + 1)]

    def take(self, rows: np.ndarray, names: list[str] | None = None) -> pa.Table:
        """These rows as slices of the mapped file. `Table.take` would first copy each whole column."""
        table = self.table if names is None else self.table.select(names)
        runs = np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1) if len(rows) else []
        return pa.concat_tables([table.slice(run[0], len(run)) for run in runs] or [table.slice(0, 0)])

    def read(self, rows: np.ndarray | None = None, groups: Iterable[str] = ()) -> Tracks:
        """Checked and mended tracks with the noisy box and `groups` (see `has`). A fault is an InputError."""
        findings = Findings()
        tracks, _ = self.read_sound(np.arange(len(self)) if rows is None else rows, groups, findings)
        findings.raise_faults(self.source, _ADVICE)
        return tracks

    def stored_values(
        self, rows: np.ndarray, names: list[str], faults: list[Fault]
    ) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Flat, unmended values by column, and the rows that they are from. Ragged rows go to `faults` instead."""
        self._require(names)
        values, broken = self._decode(rows, names)
        if broken:
            faults += broken.values()
            rows = rows[~np.isin(rows, list(broken))]
            values, _ = self._decode(rows, names)
        return values, rows

    def read_sound(
        self, rows: np.ndarray, groups: Iterable[str], findings: Findings, skip_faulty: bool = True
    ) -> tuple[Tracks, np.ndarray]:
        """As `read`, for a job with --skip-faulty. Faulty tracks are left out and counted in `findings`, or refused.

        Also returns the rows that are left.
        """
        groups = list(groups)
        names = _ALWAYS[2:] + [name for group in groups for name in _GROUPS.get(group, [group])]
        values, rows = self.stored_values(rows, names, findings.faults)
        wide = any(column.dtype == np.float64 for name, column in values.items() if name not in _EXACT)
        frames = {
            name: torch.from_numpy(column.astype(_EXACT.get(name, np.float64 if wide else np.float32), copy=False))
            for name, column in values.items()
        }

        for column in frames.values():
            words = column.numpy().view(np.uint8 if column.dtype == torch.bool else np.uint32)
            findings.checksum = (findings.checksum + int(words.sum(dtype=np.uint64))) % 2**64

        def boxes(source: str) -> Boxes:
            return Boxes(*(frames[name] for name in columns.box_columns(source)))

        raw = Tracks(
            video_id=[self.video_id[row] for row in rows],
            object_id=[self.object_id[row] for row in rows],
            category=[self.category[row] for row in rows],
            lengths=torch.from_numpy(self.lengths[rows]),
            timestamps_ns=frames["timestamps_ns"],
            measured=frames["measured_mask"],
            noisy=boxes("noisy"),
            kalman=boxes("kalman") if "kalman" in groups else None,
            kalman_valid=frames.get("kalman_valid"),
            gt=boxes("gt") if "gt" in groups else None,
            extrinsics=frames.get(columns.EXTRINSICS),
            frame_index=frames.get("step1_index"),
            extras={name: frames[name] for name in groups if name not in _GROUPS},
        )
        tracks, kept = clean(raw, findings, self.symmetric)
        if not skip_faulty:
            findings.raise_faults(self.source, f"{_ADVICE} --skip-faulty passes over faulty tracks.")
        findings.oddities["faulty tracks, left out"] = len({fault.track for fault in findings.faults})
        return tracks, rows[kept.numpy()]

    def _decode(self, rows: np.ndarray, names: list[str]) -> tuple[dict[str, np.ndarray], dict[int, Fault]]:
        """Flat values by column, and the first fault of structure in each row that has one."""
        table, expected = self.take(rows, names), self.lengths[rows]
        values: dict[str, np.ndarray] = {}
        faults: dict[int, Fault] = {}

        def fault(positions: Iterable[int], column: str, problem: str, remedy: str) -> None:
            for row in rows[list(positions)].tolist():
                name = track_name(self.video_id[row], self.object_id[row])
                faults.setdefault(row, Fault(name, column, problem, remedy))

        fault((i for i, row in enumerate(rows) if not self.video_id[row]), "video_id", "it is null", "Name the video")
        for name in names:
            lengths, shape = columns.list_lengths(table[name]), _SHAPES.get(name, ())
            fault(np.flatnonzero(lengths <= 0), name, "the row is null or empty", "Fill it in, or drop the track")
            for i in np.flatnonzero(lengths != expected):
                problem = f"{lengths[i]} frames where timestamps_ns has {expected[i]}"
                fault([int(i)], name, problem, "Give every column one entry a frame")
            values[name], broken = columns.flatten(table[name], shape, nullable=name not in _EXACT)
            wanted = f"{list(shape)} numbers in every frame, NaN where unknown" if shape else "a value in every frame"
            fault(broken, name, "a frame is null or ragged", f"Store {wanted}")
            if name == "timestamps_ns" and values[name].dtype.kind == "f" and not faults:
                wrong = np.flatnonzero([*map(not_nanoseconds, np.split(values[name], expected.cumsum()[:-1]))])
                fault(wrong, name, "a time is NaN, or not in nanoseconds", "Store int64 nanoseconds")
            if name == "timestamps_ns" and not faults:
                values[name] = as_nanoseconds(values[name])
        return values, faults

    def repeated_tracks(self) -> list[Fault]:
        """A fault for each pair of ids that more than one row has."""
        counts = Counter(zip(self.video_id, self.object_id))
        return [
            Fault(track_name(*ids), "object_id", f"{count} rows have these ids", "Give each track its own id")
            for ids, count in counts.items()
            if count > 1
        ]
