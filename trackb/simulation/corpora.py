"""Whole simulated corpora: scenes, a detector for each, and a Kalman box as a pipeline would make it."""

from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import pyarrow as pa
import torch
from torch import Tensor

from trackb.corpus.columns import FLOOR_COLUMNS, tracks_to_table
from trackb.corpus.storage import write_corpus
from trackb.filters import rts
from trackb.filters.baselines import with_kalman
from trackb.filters.frames import Measurements
from trackb.geometry.boxes import Boxes, invert_transform, rigid_transform
from trackb.geometry.rotations import normalize, quaternion_to_matrix, rotvec_to_matrix
from trackb.outputs import Output
from trackb.simulation import detectors, scenes
from trackb.simulation.range_sensor import ranged
from trackb.simulation.scenes import Scene
from trackb.simulation.signals import Random
from trackb.tracks.checks import checked
from trackb.tracks.tracks import Tracks

CHUNK = 8  # videos that share a seed and Kalman settings
VALIDATION_SHARE, MAX_VALIDATION_VIDEOS = 0.15, 200


@dataclass(frozen=True)
class Recipe:
    """One kind of footage."""

    scene: Callable[[Random, Tensor], Scene]
    detector: Callable[[Random], detectors.Detector]
    frames: tuple[int, int]
    rate: float  # frames a second
    kalman_span: tuple[float, float]
    other_frames: float = 0.45  # the share of its videos that a mixed corpus gives in another frame than the camera's


RECIPES = {
    "indoor": Recipe(scenes.indoor, detectors.from_depth, (30, 130), 10, (3, 20), other_frames=0.08),
    "tabletop": Recipe(scenes.tabletop, detectors.from_keypoints, (150, 900), 10, (3, 150), other_frames=0.12),
    "driving": Recipe(scenes.driving, detectors.from_points, (60, 250), 10, (1.5, 8)),
    "moving": Recipe(scenes.moving, detectors.anything, (20, 400), 30, (1, 8)),
    "handled": Recipe(scenes.handled, detectors.plain, (40, 700), 30, (0.7, 12)),
    "tumbling": Recipe(
        scenes.tumbling, partial(detectors.spacecraft_network, harsh=False), (1200, 2371), 0.2, (10, 10)
    ),
}
_MIX = ["indoor"] * 4 + ["tabletop"] * 3 + ["driving"] * 4 + ["moving"] * 2 + ["handled"] * 12
_ANY_DETECTOR = [detectors.anything] * 4 + [
    detectors.from_depth,
    detectors.from_keypoints,
    detectors.plain,
    detectors.odometry,
]
_Z_UP = torch.tensor([[0, 0, 1], [-1, 0, 0], [0, -1, 0]], dtype=torch.float64)  # x forward, y left


def to_tracks(name: str, scene: Scene, noisy: Boxes, measured: Tensor, extrinsics: Tensor | None) -> Tracks:
    """The objects that were measured at all, on the frames where they are visible. Misses are NaN."""
    shown = scene.visible & (scene.visible & measured).any(1, keepdim=True)
    objects, frame = shown.any(1).nonzero()[:, 0].tolist(), shown.nonzero()[:, 1]
    return Tracks(
        video_id=[name] * len(objects),
        object_id=[f"{name}-{number}" for number in objects],
        category=[scene.category[number] for number in objects],
        lengths=shown.sum(1)[objects],
        timestamps_ns=(scene.seconds * 1e9).round().long()[frame],
        measured=measured[shown],
        noisy=noisy.only(measured)[shown].to(torch.float32),
        gt=scene.boxes[shown].to(torch.float32),
        extrinsics=None if extrinsics is None else extrinsics[frame].float(),
        frame_index=frame,
    )


def _clock(random: Random, frames: int, rate: float, varied: bool) -> Tensor:
    """[T] seconds. A `varied` clock may jitter, or tick at quite irregular times."""
    steps = torch.arange(frames).double()
    if varied and random.chance(0.07):
        steps[2:] += random.uniform(-0.3, 0.3, frames - 2)
    elif varied and random.chance(0.16):
        steps[1:] = (random.between(0.2, 1.3) * random.normal(frames - 1)).exp().clamp_min(0.05).cumsum(0)
    return steps / rate


def _video(random: Random, name: str, recipe: Recipe, varied: bool) -> Tracks:
    rate, detector, frames = recipe.rate, recipe.detector, round(random.scale(*recipe.frames))
    if varied and random.chance(0.9 if recipe.scene in (scenes.moving, scenes.handled) else 0.35):
        rate = random.pick([1.5 if recipe.scene is scenes.tabletop else 5, 5, 10, 10, 15, 20, 30, 30, 60, 120])
    if varied and random.chance(0.45 if recipe.scene is scenes.handled else 0.3):
        detector = random.pick(_ANY_DETECTOR)
    if varied and random.chance(0.16 if recipe.scene is scenes.handled else 0.03):
        detector = detectors.relocaliser
    if varied and random.chance(0.25 if recipe.scene is scenes.tabletop else 0.04):
        detector = detectors.refined
    if varied and recipe.scene is scenes.driving and random.chance(0.2):
        frames *= 3
    if varied and random.chance(0.08):
        frames = round(random.scale(3, 40))
    stamped = taken = _clock(random, frames, rate, varied)
    if varied and recipe.scene is scenes.handled and random.chance(0.08):  # frames were dropped, then numbered afresh
        taken = stamped + random.flags(random.scale(0.005, 0.15), frames).cumsum(0) / rate
    scene, habits = replace(recipe.scene(random, taken), seconds=stamped), detector(random)
    if varied and recipe.scene is scenes.handled and random.chance(0.5 if detector is detectors.relocaliser else 0.15):
        scene = scenes.trembling(random, scene)
    if recipe.scene is scenes.tumbling:
        return to_tracks(name, scene, *detectors.observe(random, scene, habits), None)
    if varied and random.chance(0.08 if detector in (detectors.plain, detectors.relocaliser) else 0.35):
        habits = detectors.steadied(random, habits)
    habits = replace(habits, fickle=varied and random.chance(0.4))
    if varied and habits.angle and not habits.confusion and random.chance(0.15 if habits.bias else 0.05):
        habits = replace(habits, confusion=random.between(0.1, 1.1))
    if varied and recipe.scene in (scenes.handled, scenes.tabletop) and random.chance(0.07):
        # A shake far above the noise would teach a model that has no poses to leave noise in.
        apparent_size = float((scene.boxes.dims.mean(-1) / scene.boxes.center.norm(dim=-1)).median())
        scene = scenes.shaken(random, scene, habits.offset * apparent_size * random.scale(0.5, 3))
    holes = random.bursts(0.04 * random.chance(0.4), random.scale(1, 12), *scene.visible.shape)[0]
    scene = replace(scene, visible=scene.visible & ~holes)
    slip = random.scale(0.0005, 0.01) * random.drift(40, 1, frames, 6)[0]
    if varied and random.chance(0.5):
        slip = slip * random.scale(0.01, 0.3)
    unit = scene.boxes.center.norm(dim=-1).median()
    extrinsics = scene.T_world_cam @ rigid_transform(rotvec_to_matrix(slip[:, :3]), 0.5 * unit * slip[:, 3:])
    if varied and random.chance(0.15):  # a pipeline without camera poses
        extrinsics = torch.eye(4).expand_as(extrinsics)
    unseen = torch.zeros(frames, dtype=torch.bool)
    if varied and recipe.scene is scenes.handled:
        # From an estimator that often fails, a sudden change is far likelier to be its own.
        surprise = 0.01 if habits.confusion or habits.hardship > 0.05 or habits.outliers > 0.03 else 0.13
        if random.chance(surprise):
            scene = scenes.swerved(random, scene)
        if random.chance(surprise):
            scene, unseen = scenes.moved_unseen(random, scene)
    noisy, measured = detectors.observe(random, scene, habits)
    measured &= ~unseen
    if varied and random.chance(0.2):  # a file with no rows for its misses
        scene = replace(scene, visible=scene.visible & measured)
    tracks = to_tracks(name, scene, noisy, measured, extrinsics)
    return tracks if len(tracks) else _video(random, name, recipe, varied)


def _in_other_frames(random: Random, tracks: Tracks, share: float) -> Tracks:
    """A `share` of the videos in the world's frame or the sensor's, any way up, with the origin anywhere."""
    assert tracks.gt is not None and tracks.kalman is not None and tracks.extrinsics is not None
    T_new_cam = torch.eye(4, dtype=torch.float64).repeat(tracks.frames, 1, 1)
    for video in tracks.video.unique():
        if not random.chance(share):
            continue
        here = tracks.video[tracks.track] == video
        up = _Z_UP if random.chance(0.6) else quaternion_to_matrix(random.rotations())
        T = rigid_transform(up, up.new_zeros(3)).expand(int(here.sum()), 4, 4).clone()
        if random.chance(0.75):  # otherwise the sensor stays at the origin, as a LiDAR does
            T = T @ tracks.extrinsics[here].double() if random.chance(0.5) else T
            truth = tracks.gt[here].to(torch.float64).transform(T)
            sizes_away = random.scale(0.05, 1000) * truth.dims.log().mean().exp()
            T[:, :3, 3] += sizes_away * normalize(random.normal(3)) - truth.center.mean(0)
        T_new_cam[here] = T

    def moved(boxes: Boxes) -> Boxes:
        return boxes.to(torch.float64).transform(T_new_cam).to(torch.float32)

    extrinsics = (tracks.extrinsics.double() @ invert_transform(T_new_cam)).float()
    return replace(
        tracks, noisy=moved(tracks.noisy), kalman=moved(tracks.kalman), gt=moved(tracks.gt), extrinsics=extrinsics
    )


def _rescaled(random: Random, tracks: Tracks) -> Tracks:
    """Most videos at another scale, so that a model cannot take the simulator's furniture for the size of things."""
    assert tracks.gt is not None and tracks.kalman is not None and tracks.extrinsics is not None
    videos = int(tracks.video.max()) + 1
    factor = (1.5 * random.normal(videos, 1) * random.flags(0.75, videos, 1)).exp().float()[tracks.video[tracks.track]]

    def scaled(boxes: Boxes) -> Boxes:
        return Boxes(factor * boxes.center, factor * boxes.dims, boxes.R)

    extrinsics = rigid_transform(tracks.extrinsics[:, :3, :3], factor * tracks.extrinsics[:, :3, 3])
    return replace(
        tracks, noisy=scaled(tracks.noisy), kalman=scaled(tracks.kalman), gt=scaled(tracks.gt), extrinsics=extrinsics
    )


def _detected_video(random: Random, name: str) -> Tracks:
    from trackb.simulation.range_sensor.detected import watch_traffic  # only this needs numba

    tracks = to_tracks(name, *watch_traffic(random), None)
    return tracks if len(tracks) else _detected_video(random, name)


def _ranged_video(random: Random, name: str) -> Tracks:
    scene, noisy, measured, floor = ranged.drive_past(random)
    tracks = to_tracks(name, scene, noisy, measured, None)
    return (
        replace(tracks, extras=dict(zip(FLOOR_COLUMNS, floor.float().T)))
        if len(tracks)
        else _ranged_video(random, name)
    )


def _kalman(random: Random, tracks: Tracks, recipe: Recipe, varied: bool) -> Boxes:
    """A sound Kalman box or, if `varied`, one that may be mistuned, swayed by outliers or lost."""
    symmetric, middling = recipe.scene is not scenes.tumbling, (recipe.kalman_span[0] * recipe.kalman_span[1]) ** 0.5

    if varied and random.chance(0.55):  # as `Smoother` makes it from camera poses
        return rts.smooth(Measurements.of(tracks, symmetric), rts.UNTUNED)

    def channel(depth: float) -> rts.Channel:
        if not varied:
            return rts.Channel(middling, depth=depth)
        return rts.Channel(random.scale(*recipe.kalman_span), random.scale(2, 60), depth=random.scale(1, 3 * depth))

    settings = rts.Settings(center=channel(2), rotation=channel(1))
    boxes = rts.smooth(Measurements.of(tracks, symmetric), settings)
    if not varied:
        return boxes
    frames = torch.arange(tracks.frames).double()
    astray = (
        random.wander(frames, random.scale(30, 150), 1, 3)[0]
        * random.flags(random.pick([0, 0.3, 0.8]), len(tracks), 1)[tracks.track]
    )
    lost = random.wander(frames, random.scale(200, 1500), 1, 1)[0] * random.flags(0.07, len(tracks), 1)[tracks.track]
    turn = rotvec_to_matrix(random.scale(0.03, 0.4) * astray).float()
    return Boxes(boxes.center * (0.5 * lost).exp().float(), boxes.dims, boxes.R @ turn)


def video_name(kind: str, seed: int, number: int) -> str:
    """A simulated video's id."""
    return f"{kind}-{seed}-{number:06}"


def simulate(kind: str, seed: int, numbers: range, harsh: bool = False) -> Tracks:
    """Some videos of a corpus. They depend on the kind, the seed and the range of numbers alone."""
    random, varied = Random(seed, numbers.start), kind == "mixed"
    names = [video_name(kind, seed, number) for number in numbers]
    if kind in ("ranged", "detected"):
        video = _ranged_video if kind == "ranged" else _detected_video
        tracks = checked(Tracks.cat([video(random, name) for name in names]))
        return with_kalman(tracks, rts.smooth(Measurements.of(tracks, True), rts.Settings()))
    recipe = RECIPES[random.pick(_MIX) if varied else kind]
    if harsh:
        recipe = replace(recipe, detector=partial(detectors.spacecraft_network, harsh=True))
    tracks = checked(Tracks.cat([_video(random, name, recipe, varied) for name in names]), symmetric=kind != "tumbling")
    tracks = with_kalman(tracks, _kalman(random, tracks, recipe, varied))
    return _rescaled(random, _in_other_frames(random, tracks, recipe.other_frames)) if varied else tracks


def _table(kind: str, seed: int, harsh: bool, numbers: range) -> pa.Table:
    torch.set_num_threads(1)  # the arrays are small
    return tracks_to_table(simulate(kind, seed, numbers, harsh), symmetric=kind != "tumbling")


def write_simulation(
    kind: str, out: Path, seed: int, videos: int, harsh: bool = False, jobs: int = 1, overwrite: bool = False
) -> None:
    """Write a corpus, with evenly spaced videos held out for validation. It is the same for any number of jobs."""
    chunks = [range(start, min(start + CHUNK, videos)) for start in range(0, videos, CHUNK)]
    held = min(max(1, round(VALIDATION_SHARE * videos)), MAX_VALIDATION_VIDEOS)
    validation = [video_name(kind, seed, number * videos // held) for number in range(held)]

    def tables() -> Iterator[pa.Table]:
        make = partial(_table, kind, seed, harsh)
        if jobs == 1:
            yield from map(make, chunks)
        else:
            with ProcessPoolExecutor(jobs, get_context("spawn")) as pool:
                yield from pool.map(make, chunks, chunksize=1 if kind == "detected" else 4)

    threads = torch.get_num_threads()
    try:
        write_corpus(tables(), Output(out, "simulate", overwrite=overwrite), validation)
    finally:
        torch.set_num_threads(threads)
