"""The BOP benchmark: results as CSV, and a scene's scene_gt.json and scene_camera.json. Lengths are in mm."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import torch

from trackb.errors import InputError
from trackb.formats import clocks, layout
from trackb.formats.conventions import METRES, Conventions
from trackb.formats.document import Document, Name
from trackb.formats.grids.buffers import to_numpy
from trackb.formats.grids.records import Json, Records, vector
from trackb.formats.grids.sheet import Sheet
from trackb.formats.grids.text import Text
from trackb.formats.turns import Matrix
from trackb.geometry.boxes import Boxes
from trackb.geometry.rotations import rotate

FPS = 30.0  # YCB-Video's
HEADER = ["scene_id", "im_id", "obj_id", "score", "r", "t"]  # then time, which is the run time and no clock
_SCENE, _IMAGE, _OBJECT, _SCORE, _R, _T = range(6)
# A lesser estimate is of another instance if its score is this near the best, and it lies this share of the range away.
RIVAL_SCORE, RIVAL_DISTANCE = 0.5, 0.03
MAX_RIVALS = 0.2  # of an object's images


class _Results(Sheet):
    """R and t each hold several numbers in one cell. Their column is named once for each number."""

    def numbers(self, columns: Sequence[int]) -> np.ndarray:
        cells = pc.ascii_split_whitespace(self.text(columns[0]))
        for row in np.flatnonzero(to_numpy(pc.list_value_length(cells)) != len(columns))[:1]:
            raise InputError(
                f"{self.place(row)}: {self.name(columns[0])} must hold {len(columns)} numbers. Correct it."
            )
        return self.parse(cells.values, columns[0])[0].reshape(-1, len(columns))

    def put(self, columns: Sequence[int], values: np.ndarray) -> None:
        self.put_packed(columns[0], values)


def find_models(scene_gt: Path) -> Path | None:
    """The models_info.json of the dataset that a scene is in."""
    folders = [scene_gt.resolve(), *scene_gt.resolve().parents[:3]]
    names = ("models_info.json", "models/models_info.json", "models_eval/models_info.json")
    return next((folder / name for folder in folders for name in names if (folder / name).is_file()), None)


def _with_models(poses: Document, models: Path | None) -> Document:
    """Poses of the models' origins as their bounding boxes. An object's category is its obj_id."""
    poses = replace(poses, names=[name._replace(category=name.object.partition("#")[0]) for name in poses.names])
    if models is None:
        return poses
    info, bounds = Json(models).content, []
    for name in poses.names:
        try:
            model = info[str(int(float(name.category)))]
            bounds.append([[float(model[f"{part}_{axis}"]) for axis in "xyz"] for part in ("min", "size")])
        except (LookupError, TypeError, ValueError, OverflowError):
            raise InputError(f"{models} has no min_x to size_z for obj_id {name.category}. Correct --models.") from None
    least, size = np.array(bounds)[poses.named].swapaxes(0, 1) * METRES["mm"]
    return replace(poses.centered(least + size / 2), dims=size, roles={**poses.roles, "size": str(models)})


def _untracked(poses: Document, score: np.ndarray) -> dict[str, np.ndarray]:
    """An object's track is its best estimate in each image, unless it has several instances, which have no ids."""
    order = np.lexsort((-score, poses.timestamps_ns, poses.named))
    is_best = np.r_[True, (np.diff(poses.named[order]) != 0) | (np.diff(poses.timestamps_ns[order]) != 0)]
    best = order[is_best][is_best.cumsum() - 1][order.argsort()]
    apart = np.linalg.norm(poses.center - poses.center[best], axis=-1) / np.linalg.norm(poses.center[best], axis=-1)
    rival, lesser = (score >= RIVAL_SCORE * score[best]) & (apart > RIVAL_DISTANCE), best != np.arange(len(poses))
    several = np.bincount(poses.named, rival) > MAX_RIVALS * np.bincount(poses.named, ~lesser)
    return {
        "estimates of objects that have several instances, with no track ids": several[poses.named],
        "lesser estimates of an object in one image": lesser & ~several[poses.named],
    }


def read_results(text: Text, given: Conventions) -> Document | None:
    """`scene_id,im_id,obj_id,score,R,t,time`, with or without that header."""
    header = text.find(lambda cells: [cell.lower() for cell in cells[: len(HEADER)]] == HEADER)
    first = header or text.find(lambda cells: [len(cell.split()) for cell in cells] == [1, 1, 1, 1, 9, 3, 1])
    if first is None:
        return None
    sheet = _Results(text, first.separator, first.number + bool(header), header)
    sheet.require_width(len(first.filled))
    columns = layout.Layout([_T] * 3, Matrix([_R] * 9), unit="mm", video=_SCENE, object=_OBJECT)
    poses = layout.read("BOP results", sheet, columns, clocks.from_frame_column(sheet, _IMAGE, given.fps or FPS))
    score = np.nan_to_num(sheet.numbers([_SCORE])[:, 0])
    return _with_models(
        replace(poses, score=score, untracked=_untracked(poses, score), plain_table=bool(header)), given.models
    )


def _images(file: Json) -> dict[int, object]:
    numbered = isinstance(file.content, dict) and all(map(str.isdecimal, file.content))
    return {int(image): entry for image, entry in file.content.items()} if numbered else {}


def _read_scene(file: Json, format: str, entries: list[tuple[int, object]], frames: str, fps: float | None) -> Document:
    grid = Records(file.path, [file], [entry for _, entry in entries], [f"image {image}" for image, _ in entries])
    columns = layout.Layout(
        vector(f"cam_t_{frames}", 3),
        Matrix(vector(f"cam_R_{frames}", 9)),
        unit="mm",
        object=("obj_id",) if frames == "m2c" else None,
    )
    clock = clocks.from_frames(np.array([image for image, _ in entries]), fps or FPS, "image ids")
    return layout.read(format, grid, columns, clock)


def read_truth(file: Json, given: Conventions) -> Document | None:
    """scene_gt.json. The instances of one object are told apart by their order: 5, 5#2, 5#3."""
    entries = [(image, x) for image, boxes in _images(file).items() if isinstance(boxes, list) for x in boxes]
    if not entries or not isinstance(entries[0][1], dict) or "cam_R_m2c" not in entries[0][1]:
        return None
    poses, counts = _read_scene(file, "BOP ground truth", entries, "m2c", given.fps), Counter[tuple[int, int]]()
    instances = []
    for (image, _), kind in zip(entries, poses.named.tolist()):
        counts[image, kind] += 1
        instances.append((kind, counts[image, kind]))
    distinct, named = np.unique(instances, axis=0, return_inverse=True)
    names = [Name(object=poses.names[kind].object + f"#{nth}" * (nth > 1)) for kind, nth in distinct.tolist()]
    return _with_models(replace(poses, names=names, named=named, own_ids=True), given.models or find_models(file.path))


def read_camera(file: Json, given: Conventions) -> Document | None:
    """scene_camera.json, for `--camera`. It holds world-to-camera poses, which are inverted."""
    entries = list(_images(file).items())
    if not entries or not isinstance(entries[0][1], dict) or "cam_R_w2c" not in entries[0][1]:
        return None
    world = _read_scene(file, "BOP cameras", entries, "w2c", given.fps)

    def put(cameras: Boxes) -> None:
        world.put(replace(cameras, center=-rotate(cameras.R.mT, cameras.center), R=cameras.R.mT))

    center = -rotate(world.R.mT, torch.from_numpy(world.center)).numpy()
    return replace(world, center=center, R=world.R.mT, put=put, symmetric=False, one_object=True)
