"""A corpus: one row for each object in each video, read into `Tracks` a few videos at a time."""

import hashlib
from collections import Counter
from collections.abc import Collection, Iterable
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

from trackb.corpus import columns, storage
from trackb.errors import InputError
from trackb.geometry.boxes import Boxes
from trackb.tracks.checks import Fault, Findings, clean, refuse_long
from trackb.tracks.tracks import Tracks, track_name

SHARD_FRAMES = 500_000
ADVICE = "`trackb check` lists every fault."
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


def seeded_split(video_ids: Iterable[str], fraction: float = 0.1, seed: int = 0) -> list[str]:
    """A share of the videos, and at least one, whatever their order."""
    videos = sorted(set(video_ids), key=lambda name: hashlib.sha256(f"{seed}/{name}".encode()).digest())
    return sorted(videos[: max(1, round(fraction * len(videos)))])


class Corpus:
    """A memory-mapped corpus. Opening it reads names and lengths only."""

    def __init__(self, source: str | Path) -> None:
        self.source, self.path = str(source), storage.locate(source)
        splits = storage.open_splits(self.path)
        try:
            self.table = pa.concat_tables(splits.values(), promote_options="permissive")
        except pa.ArrowException as error:
            raise InputError(f"{source}: its splits have unlike columns ({error}). Give them one schema.") from error
        if not len(self.table):
            raise InputError(f"{source} has no rows. Name a corpus with at least one track.")
        self._require(_ALWAYS)
        self.split = [name for name, table in splits.items() for _ in range(len(table))]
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

    @cached_property
    def identity(self) -> str:
        """A digest of the tracks' names and lengths, by which a run knows its corpus wherever it has moved."""
        return hashlib.sha256(repr((self.video_id, self.object_id, self.lengths.tolist())).encode()).hexdigest()[:16]

    def _require(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.table.column_names:
                remedy = "Add it; docs/data.md has the schema"
                if name.startswith("kalman"):
                    remedy = "Make the kalman_* columns with `trackb smooth --method rts`, or use the noisy prior"
                raise InputError(f"{self.source}: column {name} is missing. {remedy}.")
            shape = _SHAPES.get(name, ())
            if not name.endswith("_id") and columns.depth(self.table[name]) != 1 + len(shape):
                expected = ", ".join(map(str, ("T", *shape)))
                raise InputError(
                    f"{self.source}: column {name} has type {self.table[name].type}. Store [{expected}] numbers a row."
                )

    def stored_validation_videos(self, strict: bool = True) -> list[str] | None:
        """The videos that val_video_ids.json or, failing that, the corpus's own splits hold out."""
        file = (self.path if self.path.is_dir() else self.path.parent) / storage.SPLIT_FILE
        if file.exists():
            listed = storage.read_video_ids(file)
            if strict and not set(listed) & set(self.video_id):
                raise InputError(
                    f"{file} matches no value of column video_id (it has {listed[:2]}, the corpus has "
                    f"{self.video_id[:1]}). Correct the ids, or delete the file to get a seeded split."
                )
            return sorted(set(listed) & set(self.video_id)) or None
        for name in ("validation", "valid", "val", "dev", "test"):
            if name in self.split and len(set(self.split)) > 1:
                return sorted({video for video, split in zip(self.video_id, self.split) if split == name})
        return None

    def validation_videos(self, fraction: float = 0.1, seed: int = 0) -> list[str]:
        """The stored validation videos, or else a seeded `fraction` of all."""
        return self.stored_validation_videos() or seeded_split(self.video_id, fraction, seed)

    def rows_of(self, videos: Collection[str]) -> np.ndarray:
        """The rows of these videos."""
        wanted = set(videos)
        return np.flatnonzero([video in wanted for video in self.video_id])

    def training_rows(self, validation_videos: Collection[str]) -> np.ndarray:
        """The rows of every video that is neither held out for validation nor in a test split."""
        tested = {video for video, split in zip(self.video_id, self.split) if split == "test"}
        return self.rows_of(set(self.video_id) - set(validation_videos) - tested)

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
        findings.raise_faults(self.source, ADVICE)
        return tracks

    def read_sound(self, rows: np.ndarray, groups: Iterable[str], findings: Findings) -> tuple[Tracks, np.ndarray]:
        """As `read`, but faulty tracks are left out and named in `findings`. Also returns the rows that are left."""
        groups = list(groups)
        names = _ALWAYS[2:] + [name for group in groups for name in _GROUPS.get(group, [group])]
        self._require(names)
        values, faults = self._decode(rows, names)
        if faults:
            findings.faults += faults.values()
            rows = rows[~np.isin(rows, list(faults))]
            values, _ = self._decode(rows, names)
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
                stamps, owner = values[name], np.repeat(np.arange(len(rows)), expected)
                wrong = ~np.isfinite(stamps) | ((stamps % 1 != 0) & (np.abs(np.diff(stamps, prepend=np.inf)) < 1e4))
                fault(np.unique(owner[wrong]), name, "a time is NaN, or not in nanoseconds", "Store int64 nanoseconds")
            if name == "timestamps_ns" and values[name].dtype.kind == "M":
                values[name] = values[name].astype("datetime64[ns]")
        return values, faults

    def repeated_tracks(self) -> list[Fault]:
        """A fault for each pair of ids that more than one row has."""
        counts = Counter(zip(self.video_id, self.object_id))
        return [
            Fault(track_name(*ids), "object_id", f"{count} rows have these ids", "Give each track its own id")
            for ids, count in counts.items()
            if count > 1
        ]
