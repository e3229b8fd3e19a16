"""Tell what a path holds, and read it."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from trackb.errors import InputError
from trackb.formats import kitti, poses, table
from trackb.formats.document import Conventions, Document
from trackb.formats.sheet import Sheet, is_number, read_text

SUFFIXES = (".txt", ".csv", ".tsv", ".tum", ".json", ".parquet")
_WIDTHS = (poses.TUM_WIDTH, kitti.DETECTION_WIDTH, *kitti.TRACKING_WIDTHS)


def files_in(folder: Path) -> list[Path]:
    """The files of a folder that may hold tracks."""
    return sorted(
        file for file in folder.iterdir() if file.suffix.lower() in SUFFIXES and not file.name.startswith(".")
    )


def is_corpus(path: Path) -> bool:
    """Whether a path is for `Corpus` to open, having a row for each track and not for each frame."""
    if not path.exists():
        return path.suffix.lower() not in SUFFIXES
    if path.is_dir() and ((path / "state.json").exists() or (path / "dataset_dict.json").exists()):
        return True
    first = next(path.rglob("*.parquet"), None) if path.is_dir() else path
    if first is None or first.suffix.lower() != ".parquet":
        return False
    try:
        return any(name.startswith("noisy_") for name in pq.read_schema(first).names)
    except pa.ArrowException as error:
        raise InputError(f"Cannot read {first} ({error}). Write it again.") from error


def numeric_sheet(path: Path, text: str, widths: tuple[int, ...]) -> Sheet | None:
    """A file with no header, from its first row of numbers of one of these widths. One cell may be a word."""

    def opens(cells: list[str]) -> bool:
        cells = cells[: max((place for place, cell in enumerate(cells, 1) if cell.strip()), default=0)]
        return len(cells) in widths and is_number(cells[0]) and sum(map(is_number, cells)) >= len(cells) - 1

    return Sheet.find(path, text, opens, header=False)


def read_file(path: Path, conventions: Conventions) -> Document:
    """One file, in whichever format it is."""
    if path.suffix.lower() == ".json":
        return poses.read_shirt(path, conventions)
    if path.suffix.lower() == ".parquet" and path.exists():
        return table.read_table(table.ParquetSheet(path), conventions)
    text = read_text(path)
    if sheet := Sheet.find(path, text, table.is_header, header=True):
        return table.read_table(sheet, conventions)
    if sheet := numeric_sheet(path, text, _WIDTHS):
        width = np.count_nonzero([cell.strip() for cell in sheet.rows[0]])
        if width == poses.TUM_WIDTH:
            return poses.read_tum(sheet, conventions)
        return kitti.read_kitti(sheet, conventions, detections=width == kitti.DETECTION_WIDTH)
    raise InputError(
        f"{path} has no header that names x, y and z, and no rows of TUM poses (8 numbers) or KITTI tracks (17 or "
        "18 cells). docs/files.md describes each format."
    )


def read_documents(path: Path, conventions: Conventions) -> list[Document]:
    """A file, a folder of pose matrices, or a folder with a file for each video."""
    if not path.is_dir():
        return [read_file(path, conventions)]
    if (path / "ob_in_cam").is_dir():
        path = path / "ob_in_cam"
    if not (files := files_in(path)):
        raise InputError(f"{path} holds no corpus and no {', '.join(SUFFIXES)} file. Name another folder.")
    if files[0].suffix.lower() == ".txt" and poses.matrix_sheet(files[0]):
        return [poses.read_pose_folder(path, files, conventions)]
    return [read_file(file, conventions) for file in files if file.stat().st_size]
