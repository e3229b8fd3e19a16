"""nuScenes results, and the dataset's own sample_annotation.json. Times and scenes come from sample.json."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from trackb.errors import InputError
from trackb.formats import clocks, layout
from trackb.formats.conventions import Conventions
from trackb.formats.document import Document
from trackb.formats.grids.grid import NoRows
from trackb.formats.grids.records import Json, Records, vector
from trackb.formats.turns import Quaternion
from trackb.tracks.times import NANOSECONDS

SAMPLES = "sample.json"


def find_samples(path: Path) -> Path | None:
    """The sample.json beside a file."""
    return path.with_name(SAMPLES) if path.with_name(SAMPLES).is_file() else None


def _look_up(table: Path, field: str, tokens: list[Any]) -> list[Any]:
    """A field of each of these records of one of the dataset's tables."""
    try:
        values = {record["token"]: record[field] for record in Json(table).content}
        return [values[token] for token in tokens]
    except (KeyError, TypeError) as error:
        raise InputError(f"{table} lacks {error}. Name the {SAMPLES} of the right split with --samples.") from None


def _nanoseconds(microseconds: list[Any], table: Path) -> np.ndarray:
    if not all(isinstance(x, int | float) and abs(x) * NANOSECONDS["us"] < 2**63 for x in microseconds):
        raise InputError(f"{table}: a timestamp is not a number of microseconds. Correct it.")
    return np.array(microseconds, np.int64) * NANOSECONDS["us"]


def _categories(folder: Path, instances: list[str]) -> list[str]:
    """The classes that results use: vehicle.bus.rigid is bus, and human.pedestrian.adult is pedestrian."""
    if not (folder / "instance.json").is_file():
        return [""] * len(instances)
    names = _look_up(folder / "category.json", "name", _look_up(folder / "instance.json", "category_token", instances))
    return [str(name).split(".")[:2][-1] for name in names]


def read(file: Json, given: Conventions) -> Document | None:
    """Boxes in the map's frame, with z up. `size` is width, length, height."""
    results = file.content.get("results") if isinstance(file.content, dict) else None
    if isinstance(results, dict) and all(isinstance(boxes, list) for boxes in results.values()):
        records, tokens = [x for boxes in results.values() for x in boxes], [x for x in results for _ in results[x]]
    elif {"sample_token", "translation", "size"} <= set(file.first_record()):
        records, tokens = file.content, [x.get("sample_token") if isinstance(x, dict) else "" for x in file.content]
    else:
        return None
    if not records:
        raise NoRows(file.path)
    if not (samples := given.samples or find_samples(file.path)):
        raise InputError(f"{file.path} holds no times, and has no {SAMPLES} beside it. Name that with --samples.")
    grid = Records(file.path, [file], records, [f"sample {token}" for token in tokens])
    name, category = (
        next(((key,) for key in keys if key in records[0]), None)
        for keys in (("tracking_id", "instance_token"), ("tracking_name", "detection_name"))
    )
    dims = vector("size", [1, 0, 2])
    columns = layout.Layout(
        vector("translation", 3), Quaternion(vector("rotation", 4)), dims, object=name, category=category
    )
    stamps = _nanoseconds(_look_up(samples, "timestamp", tokens), samples)
    boxes = layout.read("nuScenes boxes", grid, columns, clocks.Clock(stamps, f"{samples} (us)"))

    names = boxes.names
    if name == ("instance_token",):
        kinds = _categories(samples.parent, [x.object for x in names])
        names = [x._replace(category=x.category or kind) for x, kind in zip(names, kinds)]
    places: dict[tuple[str, int], int] = {}
    scenes = map(str, _look_up(samples, "scene_token", tokens))
    named = np.array([places.setdefault(pair, len(places)) for pair in zip(scenes, boxes.named.tolist())])
    untracked = {} if name else {"detections with no track ids": np.ones(len(records), bool)}
    names = [names[place]._replace(video=scene) for scene, place in places]
    return replace(boxes, names=names, named=named, untracked=untracked, own_ids=True)


def read_ego(file: Json, given: Conventions) -> Document | None:
    """ego_pose.json, for `--camera`: the vehicle's poses in every scene, on one clock."""
    if not {"token", "timestamp", "translation", "rotation"} <= set(file.first_record()):
        return None
    grid = Records.of_list(file)
    stamps = _nanoseconds([record.get("timestamp") for record in grid.records], file.path)
    columns = layout.Layout(vector("translation", 3), Quaternion(vector("rotation", 4)))
    poses = layout.read("nuScenes ego poses", grid, columns, clocks.Clock(stamps, "timestamp (us)", [("timestamp",)]))
    return replace(poses, symmetric=False, one_object=True)
