"""Small files of one noisy object, and ways to run commands on them."""

import numpy as np
import pandas as pd
from scipy.spatial.transform import Rotation

from tests.builders import clean_motion, run, with_noise
from trackb import Smoother
from trackb.formats.conventions import Conventions
from trackb.formats.opening import open_source

EPOCH = 1_700_000_000_000_000_001
TRUTH = clean_motion(40, start_ns=EPOCH)
NOISY = with_noise(TRUTH, level=0.03)
QUATERNION = ["qx", "qy", "qz", "qw"]


def table(track=NOISY, object_id="007"):
    frame = pd.DataFrame(np.c_[track["center"], track["dims"]], columns=["x", "y", "z", "dx", "dy", "dz"])
    frame[QUATERNION] = Rotation.from_matrix(track["R"]).as_quat()
    return frame.assign(timestamp_ns=track["timestamps_ns"], object_id=object_id, note='a "b", =c; d')


def rotations(frame):
    return Rotation.from_quat(frame[QUATERNION].to_numpy(copy=True))


def tum(track, miss=()):
    rows = np.c_[track["center"], Rotation.from_matrix(track["R"]).as_quat()]
    rows[list(miss)] = 0
    stamps = (f"{t // 10**9}.{t % 10**9:09}" for t in track["timestamps_ns"])
    lines = [" ".join([stamp, *map(repr, row)]) for stamp, row in zip(stamps, rows.tolist())]
    return "\n".join(["# timestamp x y z qx qy qz qw", *lines, ""])


def kitti(noise, ids=(4, 9), detections=False, kinds=("Car", "Car")):
    """Two boxes, which turn through ±π, with some headings reversed."""
    rng, lines = np.random.default_rng(0), []
    for frame in range(30):
        for lane, (name, kind) in enumerate(zip(ids, kinds)):
            yaw = (3.0 + 0.01 * frame + np.pi * (noise > 0 and frame % 7 == 3) + np.pi) % (2 * np.pi) - np.pi
            box = np.array([1.5, 1.7, 4.2, 6 * lane - 0.2 * frame, 1.6, 20, yaw]) + noise * rng.normal(size=7)
            detection, label = [frame, 2, 0, 0, 9, 9, 0.8, *box, 0], [frame, name, kind, 0, 0, 0.1, 1, 2, 3, 4, *box]
            lines.append(",".join(map(str, detection)) if detections else " ".join(map(str, label)))
        lines += [f"{frame} -1 DontCare -1 -1 -10 1 2 3 4 -1000 -1000 -1000 -10 -1 -1 -1"] * (not detections)
    return "\n".join(lines)


def save(folder, files):
    """Write text under each relative name, and return the first one's path."""
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())
    return folder / next(iter(files))


def read(path, **given):
    return next(iter(open_source(path, Conventions(**given)).documents), None)


def smoothed(folder, name, text, *options):
    run("smooth", save(folder, {name: text}), "--out", folder / f"out-{name}", *options)
    return folder / f"out-{name}"


def assert_is_smoothed(center, R, source=NOISY, tolerance=1e-5):
    """The command gives what the Python API does."""
    expected = Smoother.load().smooth(**source)
    np.testing.assert_allclose(center, expected.center, atol=tolerance)
    np.testing.assert_allclose(R, expected.R, atol=tolerance)


def rms(errors):
    return np.sqrt(np.mean(np.square(errors)))
