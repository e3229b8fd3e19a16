"""Tell what a path holds, and read it."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from trackb.errors import InputError
from trackb.formats.conventions import Conventions
from trackb.formats.document import Document
from trackb.formats.grids.columnar import CONTAINERS, Columnar
from trackb.formats.grids.grid import NoRows, Table
from trackb.formats.grids.records import Json
from trackb.formats.grids.text import Text
from trackb.formats.grouping import group
from trackb.formats.readers import bop, kitti, matrices, motive, nuscenes, odometry, shirt, sustech, tum, vicon
from trackb.formats.tables import delimited, table
from trackb.formats.tables.header import find_column
from trackb.tracks.checks import Findings
from trackb.tracks.tracks import Tracks

# Each reader returns None for a file that is not its own. They are asked in this order.
TEXT_READERS = (
    motive.read, vicon.read, bop.read_results, delimited.read, delimited.read_unnamed, kitti.read,
    delimited.read_commented, odometry.read, tum.read,
)  # fmt: skip
JSON_READERS = (nuscenes.read, nuscenes.read_ego, bop.read_truth, bop.read_camera, shirt.read)
FOLDER_READERS = (sustech.read, matrices.read)

TEXT_SUFFIXES = (".txt", ".csv", ".tsv", ".tum", ".dat")
SUFFIXES = (*TEXT_SUFFIXES, ".json", *CONTAINERS)
OTHER_SUFFIXES = (".xlsx", ".xls", ".npy", ".npz", ".pkl", ".pt", ".h5", ".mat", ".html", ".bag", ".gz", ".zip")
# Where datasets keep a video's boxes, and its camera's poses, in the folder that is named for the video.
_EUROC = "mav0/state_groundtruth_estimate0/data.csv"
BOXES_IN_FOLDER = ("ob_in_cam", "label", "annotations.feather", "scene_gt.json", "sample_annotation.json", _EUROC)
CAMERA_IN_FOLDER = ("city_SE3_egovehicle.feather", "scene_camera.json", "ego_pose.json", _EUROC)


class UnknownFormat(InputError):
    """A file that no reader takes for its own."""


@dataclass
class Source:
    """What some paths turned out to hold."""

    documents: list[Document] = field(default_factory=list)
    empty: list[Path] = field(default_factory=list)  # files of videos in which nothing was found
    passed_over: list[Path] = field(default_factory=list)

    @property
    def files(self) -> list[Path]:
        """Every file that was read."""
        return [file for document in self.documents for file in document.grid.sources] + self.empty

    def extend(self, other: "Source") -> None:
        """Add what another path held."""
        self.documents += other.documents
        self.empty += other.empty
        self.passed_over += other.passed_over

    def is_one(self, path: Path) -> bool:
        """Whether `path` stands for one document: it is its file or folder, or holds nothing but its ob_in_cam."""
        only = self.documents[0].path
        return len(self.documents) == 1 and not self.empty and (only == path or (only.is_dir() and only.parent == path))


def is_corpus(path: Path) -> bool:
    """Whether a path is for `Corpus` to open, having a row for each track and not for each frame."""
    if not path.exists():
        return path.suffix.lower() not in SUFFIXES
    if not path.is_dir() and path.suffix.lower() != ".parquet":
        return False
    from trackb.corpus.locations import holds_tracks, saved_corpora

    first = next(path.rglob("*.parquet"), None) if path.is_dir() else path
    return bool(path.is_dir() and saved_corpora(path)) or (first is not None and holds_tracks(first))


def _named_for_video(document: Document, otherwise: str) -> Document:
    path = document.path.absolute()
    inside = next((Path(name) for name in BOXES_IN_FOLDER + CAMERA_IN_FOLDER if path.match(name)), None)
    return replace(document, video=path.parents[len(inside.parts) - 1].resolve().name if inside else otherwise)


def read_file(path: Path, given: Conventions) -> Document:
    """One file, in whichever format it is."""
    if path.suffix.lower() in OTHER_SUFFIXES:
        raise InputError(f"{path} is a {path.suffix} file, which is not read. Save its tracks as CSV or Parquet.")
    if path.suffix.lower() in CONTAINERS:
        return table.read_table(Columnar.read(path), given)
    if path.suffix.lower() == ".json":
        file = Json(path)
        found = (read(file, given) for read in JSON_READERS)
        cause = "is not nuScenes', BOP's or SHIRT's JSON (for SUSTechPOINTS, name the folder)"
    else:
        text = Text(path)
        found = (read(text, given) for read in TEXT_READERS)
        cause = (
            "has no header that names x, y and z, and no rows of TUM poses (8 numbers), KITTI odometry (12) or KITTI "
            "tracks (17 or 18 cells). Name its columns, as in --columns x=east,y=north,z=up"
        )
    if (document := next((x for x in found if x is not None), None)) is None:
        raise UnknownFormat(f"{path} {cause}. docs/files.md describes each format.")
    return document


def _holds(folder: Path, name: str) -> bool:
    """Other tools have a folder called label too, but not with JSON in it."""
    return any(folder.glob("label/*.json")) if name == "label" else (folder / name).exists()


class _Walk:
    """Reads a folder and those in it. A file's video is its path from the top, without the suffix."""

    def __init__(self, top: Path, given: Conventions, known: tuple[str, ...], avoid: Path | None) -> None:
        self.top, self.given, self.known, self.avoid = top, given, known, avoid and avoid.resolve()
        self.source = Source()
        self.unknown: dict[Path, UnknownFormat] = {}

    def visit(self, path: Path) -> None:
        inside = path.relative_to(self.top)
        try:
            document = self._folder(path) if path.is_dir() else read_file(path, self.given)
        except NoRows:
            if path.is_dir():  # a frame's file is empty, which is a fault
                raise
            self.source.empty.append(path)
        except UnknownFormat as error:
            self.unknown[path] = error
        else:
            if document is not None:
                video = (inside if path.is_dir() else inside.with_suffix("")).as_posix() if inside.parts else ""
                own = path.resolve().name if path.is_dir() else path.stem
                self.source.documents.append(_named_for_video(document, video or own))

    def _folder(self, folder: Path) -> Document | None:
        entries = sorted(x for x in folder.iterdir() if not x.name.startswith(".") and x.resolve() != self.avoid)
        files = [x for x in entries if x.suffix.lower() in SUFFIXES and x.is_file()]
        if own := next((name for name in self.known if _holds(folder, name)), None):
            self.source.passed_over += [x for x in entries if x.name != Path(own).parts[0]]
            self.visit(folder / own)
            return None
        for read in FOLDER_READERS:
            if (document := read(folder, files, self.given)) is not None:
                self.source.passed_over += sorted(set(entries) - set(document.grid.sources))
                return document
        for entry in entries:
            if entry.suffix.lower() in SUFFIXES or (
                entry.is_dir() and not folder.resolve().is_relative_to(entry.resolve())
            ):
                self.visit(entry)
            else:
                self.source.passed_over.append(entry)
        return None


def open_source(path: Path, given: Conventions, cameras: bool = False, avoid: Path | None = None) -> Source:
    """A file, a folder that is one video, or a folder of either. `avoid` is an output that may lie in it.

    A file of no known format is passed over, unless it lies beside others of its kind, or nothing else is there.
    """
    walk = _Walk(path, given, CAMERA_IN_FOLDER if cameras else BOXES_IN_FOLDER, avoid)
    try:
        walk.visit(path)
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}. Check the name.") from error
    source = walk.source
    kinds = {(x.path.parent, x.path.suffix) for x in source.documents if x.path.suffix.lower() != ".json"}
    for file, unknown in walk.unknown.items():
        if (file.parent, file.suffix) in kinds or not source.documents:
            raise unknown
    source.passed_over += walk.unknown
    if not source.files:
        raise InputError(f"{path} holds no corpus and no {', '.join(SUFFIXES)} file. Name another folder.")
    if given.center is not None and not cameras:
        source.documents = [x.centered(np.array(given.center)) if x.dims is None else x for x in source.documents]
    return source


def refuse_unused_columns(documents: list[Document], given: Conventions) -> None:
    """Raise if `--columns` names a column that none of the files has."""
    headers = [x.grid.header for x in documents if isinstance(x.grid, Table)]
    for role, wanted in given.columns.items():
        if wanted and all(find_column(header, wanted) is None for header in headers):
            has = f" It has {', '.join(headers[0])}." if headers and headers[0] else ""
            raise InputError(f"{documents[0].path} has no column {wanted!r}.{has} Correct --columns {role}={wanted}.")


def read_tracks(path: Path, given: Conventions) -> tuple[Tracks, bool]:
    """The checked tracks of a file or folder, and whether they are symmetric."""
    if not (documents := open_source(path, given).documents):
        raise NoRows(path)
    refuse_unused_columns(documents, given)
    groups = [group(document, given, Findings()) for document in documents]
    return Tracks.cat([x.tracks for x in groups]), any(x.symmetric for x in groups)
