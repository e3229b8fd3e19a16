"""Scenes: a camera and some boxes over time, in a world whose y axis points down."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from trackb.geometry.boxes import Boxes, invert_transform, rigid_transform
from trackb.geometry.rotations import normalize, quaternion_to_matrix, rotate, rotvec_to_matrix
from trackb.simulation import motion
from trackb.simulation.signals import Random, vector

X, Y, Z = torch.eye(3, dtype=torch.float64)
# Typical extents along x, y (height) and z, in metres. A name in ROUND has no front.
FURNITURE = {
    "armchair": (0.8, 0.9, 0.8), "bed": (1.5, 0.6, 2.05), "shelf": (0.9, 1.8, 0.3), "desk": (1.4, 0.75, 0.65),
    "monitor": (0.55, 0.4, 0.12), "window": (1.1, 1.3, 0.1), "mirror": (0.5, 0.9, 0.04), "toaster": (0.28, 0.19, 0.17),
    "keyboard": (0.42, 0.03, 0.14), "fridge": (0.65, 1.7, 0.65), "drawer": (0.5, 0.15, 0.4),
    "socket": (0.14, 0.08, 0.03),
    "vase": (0.15, 0.3, 0.15), "stool": (0.36, 0.55, 0.36), "mug": (0.09, 0.1, 0.09), "basket": (0.4, 0.3, 0.4),
}  # fmt: skip
GROCERIES = {
    "cereal": (0.19, 0.28, 0.07), "carton": (0.09, 0.2, 0.06), "tin": (0.11, 0.04, 0.07), "sponge": (0.1, 0.04, 0.06),
    "drill": (0.2, 0.22, 0.07), "jar": (0.08, 0.12, 0.08), "brick": (0.03, 0.02, 0.015), "parcel": (0.25, 0.12, 0.18),
}  # fmt: skip
TRAFFIC = {
    "car": (4.2, 1.55, 1.75), "van": (5.2, 2.2, 1.95), "truck": (12.0, 3.5, 2.5),
    "walker": (0.8, 1.72, 0.62), "bicycle": (1.75, 1.7, 0.6),
}  # fmt: skip
ROUND = ("vase", "stool", "mug", "basket", "jar")


@dataclass(frozen=True)
class Scene:
    """One video of n objects and T frames."""

    seconds: Tensor  # [T]
    T_world_cam: Tensor  # [T, 4, 4]
    boxes: Boxes  # [n, T], in the camera frame
    visible: Tensor  # [n, T]
    category: list[str]


def _turn(axis: Tensor, angle: Tensor) -> Tensor:
    return rotvec_to_matrix(angle[..., None] * axis)


def _camera(position: Tensor, yaw: Tensor, down: Tensor, roll: Tensor) -> Tensor:
    return rigid_transform(_turn(Y, yaw) @ _turn(X, -down) @ _turn(Z, roll), position)


def _hand(random: Random, seconds: Tensor, unrest: float) -> Tensor:
    """[T, 6] a handheld camera's sway and tremor: position in metres, then yaw, pitch and roll."""
    sway, tremor = (
        random.wander(seconds, random.scale(1.5, 4), 1, 6),
        random.wander(seconds, random.scale(0.3, 0.9), 1, 6),
    )
    return unrest * (sway * vector(0.04, 0.03, 0.04, 0.06, 0.05, 0.03) + tremor * random.scale(0.002, 0.01))[0]


def _stock(random: Random, catalogue: dict[str, tuple[float, float, float]], names: list[str]) -> Tensor:
    """[n, 3] sizes for objects with these names."""
    count = len(names)
    spread = 0.06 if catalogue is TRAFFIC else random.between(0.1, 0.25)
    dims = torch.stack([vector(*catalogue[name]) for name in names])
    dims = dims * (spread * (random.normal(count, 1) + 0.7 * random.normal(count, 3))).exp()
    dims[:, 2] = dims[:, 0].where(torch.tensor([name in ROUND for name in names]), dims[:, 2])
    return dims


def _filmed(seconds: Tensor, camera: Tensor, world: Boxes, names: list[str], view: float, far: float) -> Scene:
    """The scene as a camera sees it whose half angle has the tangent `view`."""
    frames = len(seconds)
    world = world.map(lambda part: part.expand(-1, frames, *part.shape[2:]))
    boxes = world.transform(invert_transform(camera))
    depth, margin = boxes.center[..., 2], boxes.dims.amax(-1) / 2
    inside = boxes.center[..., :2].abs().amax(-1) < view * depth + margin
    return Scene(seconds, camera, boxes, inside & (depth > margin / 2) & (depth < far), names)


def indoor(random: Random, seconds: Tensor) -> Scene:
    """A handheld camera walks through a room of still, upright objects, many of them square to the walls."""
    count = int(random.between(1, 12))
    path = random.wander(seconds, random.scale(10, 35), 1, 6)[0] * vector(0.7, 0.12, 0.7, 0.6, 0.15, 0.04)
    path = path + _hand(random, seconds, random.scale(0.3, 1.6))
    camera = _camera(path[:, :3], path[:, 3], path[:, 4] + random.between(0, 0.75), path[:, 5])
    names = [random.pick(list(FURNITURE)) for _ in range(count)]
    dims = _stock(random, FURNITURE, names)
    noticed = camera[(random.uniform(0, 1, count) * len(seconds)).long()]
    distance = random.uniform(0.7, 3, count, 1) + dims.amax(-1, keepdim=True) * random.uniform(0.3, 1.2, count, 1)
    ray = normalize(random.uniform(-0.5, 0.5, count, 3) * vector(1, 0.8, 0) + Z)
    center = rotate(noticed[:, :3, :3], ray * distance) + noticed[:, :3, 3]
    square = random.uniform(0, 4, count).floor() * math.pi / 2 + random.scale(0.005, 0.06) * random.normal(count)
    yaw = square.where(random.flags(random.between(0.2, 1), count), random.uniform(0, 7, count)) + random.between(0, 7)
    lean = random.normal(count, 3) * torch.where(random.flags(random.between(0, 0.25), count, 1), 0.4, 0.007)
    world = Boxes(center, dims, _turn(Y, yaw) @ rotvec_to_matrix(lean)).map(lambda part: part[:, None])
    return _filmed(seconds, camera, world, names, random.between(0.5, 0.9), 20)


def tabletop(random: Random, seconds: Tensor) -> Scene:
    """A camera circles slowly over small things that stand or lie on a table."""
    count, radius = int(random.scale(1, 6)), random.scale(0.5, 1.4)
    path, hand = random.wander(seconds, random.scale(25, 200), 1, 3)[0], _hand(random, seconds, random.scale(0.03, 0.6))
    yaw, down = 0.6 * path[:, 0], random.between(0.15, 0.9) + 0.12 * path[:, 1]
    position = -radius * (0.12 * path[:, 2:]).exp() * (_turn(Y, yaw) @ _turn(X, -down))[..., 2]
    camera = _camera(
        position + hand[:, :3], yaw + hand[:, 3], down + hand[:, 4], hand[:, 5] + random.between(-0.08, 0.08)
    )
    names = [random.pick(list(GROCERIES)) for _ in range(count)]
    dims = _stock(random, GROCERIES, names)
    lying = _turn(random.pick([X, Z]), random.flags(0.3, count) * vector(math.pi / 2))
    # Few things rest on a face of their own bounding box.
    lean = random.scale(0.05, 0.6) * random.normal(count, 3) * random.flags(random.between(0.1, 1), count, 1)
    R = _turn(Y, random.uniform(0, 7, count)) @ lying @ rotvec_to_matrix(lean)
    center = 0.13 * radius * random.normal(count, 3) * (X + Z) - Y * (R[:, 1].abs() * dims).sum(-1, keepdim=True) / 2
    return _filmed(seconds, camera, Boxes(center, dims, R).map(lambda part: part[:, None]), names, 0.6, 20)


def _travel(seconds: Tensor, heading: Tensor, speed: Tensor) -> Tensor:
    """[..., T, 3] the path of something that moves along its own x axis."""
    return (_turn(Y, heading)[..., 0] * (speed * seconds.diff(prepend=seconds[:1]))[..., None]).cumsum(-2)


def driving(random: Random, seconds: Tensor) -> Scene:
    """A car's camera among parked and moving traffic and people. Boxes turn about the vertical only."""
    count, crowd = int(random.scale(2, 25)), random.pick([0.0, 0.1, 0.3, 0.9])
    ego = random.wander(seconds, random.scale(15, 50), 1, 2)[0]
    ego_speed = (random.pick([0, 1.5, 5, 9, 15]) * (1 + 0.3 * ego[:, 0])).clamp_min(0)
    ego_yaw = (
        random.scale(0.001, 0.03) * ego[:, 1] ** 3 * ego_speed.clamp_max(5) * seconds.diff(prepend=seconds[:1])
    ).cumsum(0)
    bumps = (
        random.wander(seconds, random.scale(0.6, 2), 1, 2)[0] * random.scale(0.001, 0.006) * (ego_speed[:, None] > 0)
    )
    ego_path = _travel(seconds, ego_yaw - math.pi / 2, ego_speed)
    camera = _camera(ego_path, ego_yaw, bumps[:, 0], bumps[:, 1])

    vehicles, people = ["car"] * 8 + ["van", "truck"], ["walker"] * 4 + ["bicycle"]
    names = [random.pick(people if random.chance(crowd) else vehicles) for _ in range(count)]
    walks = torch.tensor([name == "walker" for name in names])[:, None]
    pace = vector(*({"walker": 1.3, "bicycle": 4}.get(name, 9) for name in names))[:, None]
    moves = random.flags(torch.where(walks, 0.85, random.between(0, 1)), count, 1)
    own = random.wander(seconds, random.scale(10, 30), count, 2)
    speed = (pace * moves * (1 + 0.25 * random.normal(count, 1) + 0.12 * own[..., 0])).clamp_min(0)
    met, each = (random.uniform(0, 1, count) * len(seconds)).long(), torch.arange(count)
    along_road = math.pi * (random.uniform(0, 2, count, 1).floor() + 0.5 * random.flags(0.85, count, 1))
    untidy = random.scale(0.02, 0.3)
    askew = random.normal(count, 1) * torch.where(random.flags(0.1 + 0.3 * walks, count, 1), 2, untidy + 0.1 * walks)
    veer = own[..., 1] * moves * torch.where(random.flags(0.15 + 0.2 * walks, count, 1), 0.5, 0.02 + 0.1 * walks)
    heading = ego_yaw[met, None] + along_road + askew + veer - veer[each, met, None]
    dims = _stock(random, TRAFFIC, names)
    ahead = torch.stack([7 * random.normal(count), 0.2 * random.normal(count), random.uniform(6, 45, count)], -1)
    place = ego_path[met] + rotate(_turn(Y, ego_yaw[met]), ahead * (1 - 0.5 * walks)) + Y * (1.6 - dims[:, 1:2] / 2)
    # Traffic ahead keeps pace with the camera, and so stays in view while its distance comes and goes.
    leads = random.flags(random.pick([0, 0.2, 0.6]), count, 1) & (pace > 5) & (ego_speed.mean() > 2)
    keeping_pace = ego_speed * (1 + random.between(0.1, 0.4) * own[..., 0]).clamp_min(0)
    heading = heading.where(~leads, ego_yaw - math.pi / 2 + 0.02 * own[..., 1])
    path = _travel(seconds, heading, speed.where(~leads, keeping_pace))
    world = Boxes(path - path[each, met, None] + place[:, None], dims[:, None], _turn(Y, heading))
    scene = _filmed(seconds, camera, world, names, 0.85, random.between(40, 80))
    if random.chance(0.7):  # many driving sets keep boxes level in the camera's frame
        scene.boxes.R[:] = _turn(Y, heading - ego_yaw)
    return scene


def moving(random: Random, seconds: Tensor) -> Scene:
    """Objects of any size that fly, spin and grow, anywhere around a fixed or handheld camera."""
    count, size, step = int(random.scale(1, 4)), random.scale(0.015, 20), float(seconds[1])
    distance = size * random.scale(1.5, 60)
    hand = _hand(random, seconds, random.scale(0.1, 1.5) * random.chance(0.3))
    camera = _camera(hand[:, :3] * distance / 2, *hand[:, 3:].T)
    time = (seconds - random.between(0, float(seconds[-1])))[:, None]

    def sometimes(probability: float, low: float, high: float) -> Tensor:
        return random.flags(probability, count, 1, 1) * random.uniform(math.log(low), math.log(high), count, 1, 1).exp()

    def swing(channels: int) -> Tensor:
        return random.wander(seconds, max(random.scale(0.8, 20), 10 * step), count, channels)

    place = random.normal(count, 1, 3) * (0.3 if random.chance(0.85) else 1) + Z * random.chance(0.93)
    glide = sometimes(0.6, 0.003, 0.25) * random.normal(count, 1, 3) * time / max(1, float(seconds[-1]) / 8)
    center = distance * (place + glide + sometimes(0.65, 0.005, 0.3) * swing(3))
    level = random.chance(0.5)
    axis = Y if level else normalize(random.normal(count, 1, 3))
    spin = sometimes(0.65, 0.03, 12).clamp_max(1.2 / step) * axis * random.pick([-1, 1]) * time
    wobble = sometimes(0.5, 0.02, 0.7) * swing(3) * (Y if level else 1)
    start = _turn(Y, random.uniform(0, 7, count, 1)) if level else quaternion_to_matrix(random.rotations(count, 1))
    growth = sometimes(0.3, 0.02, 0.35) * swing(random.pick([1, 3]))
    dims = size * (random.pick([0.0, 0.3, 0.5, 0.8]) * random.normal(count, 1, 3) + growth).exp()
    world = Boxes(center, dims, rotvec_to_matrix(spin) @ rotvec_to_matrix(wobble) @ start)
    boxes = world.map(lambda part: part.expand(-1, len(seconds), *part.shape[2:])).transform(invert_transform(camera))
    return Scene(seconds, camera, boxes, torch.ones(count, len(seconds), dtype=torch.bool), ["object"] * count)


def handled(random: Random, seconds: Tensor) -> Scene:
    """Things that are carried, shaken, spun and knocked, or that stand before a camera that is."""
    count, size, frames = int(random.scale(1, 3.5)), random.scale(0.03, 5), len(seconds)
    time, distance = seconds / seconds.diff().median(), size * random.scale(2, 30)
    period = random.scale(12, 1200)
    swing = min(random.scale(0.05, 1.5), period / 50)  # radians; slow motion may be wide

    def path(sway: float, jolt: float) -> Tensor:
        """[count, T, 3] any mix of the three kinds of motion, or none."""
        total = sway * random.pick([1, 1, 0.05, 0, 0]) * motion.swaying(random, time, period, count)
        if random.chance(0.3):
            total = total + jolt * motion.sudden(random, time, count)
        if random.chance(0.2):
            total = total + jolt * motion.rhythmic(random, time, count)
        return total

    center = distance * (Z + 0.25 * random.normal(count, 1, 3))
    dims = size * (random.pick([0.0, 0.3, 0.5, 0.7]) * random.normal(count, 1, 3)).exp()
    if random.chance(0.15):
        dims = dims * (random.scale(0.03, 0.4) * random.wander(time, max(period, 30), count, random.pick([1, 3]))).exp()
    R = quaternion_to_matrix(random.rotations(count, 1))
    camera = torch.eye(4, dtype=torch.float64).expand(frames, 4, 4)
    if random.chance(0.3):
        orbit, aim = (rotvec_to_matrix(x * motion.swaying(random, time, period, 1)[0]) for x in (swing, swing / 6))
        camera = rigid_transform(orbit @ aim, distance * (Z - orbit[..., 2]))
    else:
        glide, spin = (random.chance(0.15) * time[:, None] * normalize(random.normal(count, 1, 3)) for _ in range(2))
        center = center + path(distance * random.scale(0.02, 0.5), size * random.scale(0.05, 4))
        center = center + glide * distance * random.scale(0.03, 2) / time[-1]
        R = (
            rotvec_to_matrix(spin * random.scale(0.02, 1.3))
            @ rotvec_to_matrix(path(swing, random.scale(0.05, 0.9)))
            @ R
        )
    world = Boxes(center, dims, R).map(lambda part: part.expand(-1, frames, *part.shape[2:]))
    visible = torch.ones(count, frames, dtype=torch.bool)
    return Scene(seconds, camera, world.transform(invert_transform(camera)), visible, ["object"] * count)


def swerved(random: Random, scene: Scene) -> Scene:
    """The scene with one sudden, wide turn of each object."""
    time = scene.seconds / scene.seconds.diff().median()
    turn = rotvec_to_matrix(motion.swerve(random, time, len(scene.category)))
    return replace(scene, boxes=replace(scene.boxes, R=scene.boxes.R @ turn))


def trembling(random: Random, scene: Scene) -> Scene:
    """The scene with each object held in a hand, whose tremor turns it by tenths of a degree."""
    time = scene.seconds / scene.seconds.diff().median()
    turn = rotvec_to_matrix(random.scale(0.001, 0.012) * motion.tremor(random, time, len(scene.category)))
    return replace(scene, boxes=replace(scene.boxes, R=scene.boxes.R @ turn))


def shaken(random: Random, scene: Scene, angle: float) -> Scene:
    """The scene from a camera that trembles by about `angle`, as only its poses can tell from noise."""
    tremble = rotvec_to_matrix(angle * random.drift(random.scale(0.3, 5), 1, len(scene.seconds), 3)[0])
    T_cam_shaken = rigid_transform(tremble, tremble.new_zeros(3))
    boxes = scene.boxes.transform(invert_transform(T_cam_shaken))
    return replace(scene, T_world_cam=scene.T_world_cam @ T_cam_shaken, boxes=boxes)


def moved_unseen(random: Random, scene: Scene) -> tuple[Scene, Tensor]:
    """The scene with its objects shifted and turned during one stretch, and which frames [T] that is."""
    count, frames = scene.visible.shape
    length = min(random.scale(6, 120), frames / 2)
    progress = (torch.arange(frames) - random.between(0, frames - length)) / length
    eased, boxes = (progress.clamp(0, 1) * (math.pi / 2)).sin().square()[:, None].double(), scene.boxes
    shift = (
        random.scale(0.3, 10)
        * random.chance(0.8)
        * boxes.dims[:, :1].mean(-1, keepdim=True)
        * random.normal(count, 1, 3)
    )
    turn = random.between(0, math.pi) * random.chance(0.8) * normalize(random.normal(count, 1, 3))
    boxes = Boxes(boxes.center + eased * shift, boxes.dims, boxes.R @ rotvec_to_matrix(eased * turn))
    return replace(scene, boxes=boxes), (progress > 0) & (progress < 1)


def tumbling(random: Random, seconds: Tensor) -> Scene:
    """A servicer holds station or closes in on a spacecraft that tumbles, free of torque, about one axis or two."""
    orbit = 2 * math.pi / 5900 * seconds + random.between(0, 7)  # the phase of a low Earth orbit
    start = random.between(6, 8.5)
    end = start if random.chance(0.5) else random.between(3, 4)
    ellipse = torch.stack([orbit.cos(), (orbit + random.between(0, 7)).sin(), 2 * orbit.sin()], -1)
    center = random.between(0.03, 0.25) * ellipse + Z * (start + (end - start) * seconds / seconds[-1])[:, None]
    # A symmetric top precesses about its fixed angular momentum while it spins about its own axis.
    precession = math.radians(random.between(0.6, 1.3)) * normalize(random.normal(3)) * seconds[:, None]
    attitude = quaternion_to_matrix(random.rotations())
    tilt = float(normalize(precession[-1]) @ attitude[:, 2])
    spin = float(precession[1].norm() / seconds[1]) * tilt * random.between(0.4, 0.9) * random.chance(0.5)
    R = rotvec_to_matrix(precession) @ attitude @ _turn(Z, spin * seconds)
    boxes = Boxes(center, vector(0.8, 0.75, 0.32).expand_as(center), R).map(lambda part: part[None])
    camera = torch.eye(4, dtype=torch.float64).expand(len(seconds), 4, 4)
    return Scene(seconds, camera, boxes, torch.ones(1, len(seconds), dtype=torch.bool), ["spacecraft"])
