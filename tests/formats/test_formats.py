import json

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.transform import Rotation

from tests.builders import clean_motion, refusal, run, with_noise
from trackb import Smoother
from trackb.corpus.corpus import Corpus

EPOCH = 1_700_000_000_000_000_001
TRUTH = clean_motion(40, start_ns=EPOCH)
NOISY = with_noise(TRUTH, level=0.03)
QUATERNION = ["qx", "qy", "qz", "qw"]


def table(track=NOISY, object_id="007"):
    frame = pd.DataFrame(np.c_[track["center"], track["dims"]], columns=["x", "y", "z", "dx", "dy", "dz"])
    frame[QUATERNION] = Rotation.from_matrix(track["R"]).as_quat()
    return frame.assign(timestamp_ns=track["timestamps_ns"], object_id=object_id, note='a "b", =c; d')


def smoothed(tmp_path, name, content, *options):
    (tmp_path / name).write_bytes(content.encode())
    run("smooth", tmp_path / name, "--out", tmp_path / f"out-{name}", *options)
    return tmp_path / f"out-{name}"


def assert_is_smoothed(center, R, dims=None, source=NOISY, tolerance=1e-5):
    expected = Smoother.load().smooth(**source | ({} if dims is None else {"dims": dims}))
    np.testing.assert_allclose(center, expected.center, atol=tolerance)
    np.testing.assert_allclose(R, expected.R, atol=tolerance)


VARIANTS = {
    "clean": (lambda t: t.to_csv(index=False), {}),
    "semicolons": (lambda t: t.to_csv(index=False, sep=";", decimal=","), {"sep": ";", "decimal": ","}),
    "quoted commas": (lambda t: t.to_csv(index=False, decimal=","), {"decimal": ","}),
    "tabs": (lambda t: t.to_csv(index=False, sep="\t"), {"sep": "\t"}),
    "excel": (lambda t: "\ufeff" + t.to_csv(index=False, lineterminator="\r\n"), {}),
    "capitals": (lambda t: t.rename(columns=lambda name: f" {name.upper()} ").to_csv(index=False), {}),
    "blank rows": (lambda t: t.to_csv(index=False).replace("\n", "\n\n,,,\n", 5), {}),
    "title": (lambda t: "Run 3, left camera\n\n" + t.to_csv(index=False), {"skiprows": 2}),
    "unsorted": (lambda t: t.sample(frac=1, random_state=0).to_csv(index=False), {}),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_table_as_people_save_it_gives_the_same_boxes(tmp_path, variant):
    save, options = VARIANTS[variant]
    out = pd.read_csv(
        smoothed(tmp_path, "t.csv", save(table())), **options, keep_default_na=True, converters={10: str, 11: str}
    )
    out = out.rename(columns=lambda name: name.strip().lower()).dropna(subset="x").sort_values("timestamp_ns")
    assert list(out.timestamp_ns) == list(map(str, NOISY["timestamps_ns"]))
    assert set(out.object_id) == {"007"} and set(out.note) == {'a "b", =c; d'}
    assert_is_smoothed(out[["x", "y", "z"]], Rotation.from_quat(out[QUATERNION].to_numpy(copy=True)).as_matrix())


def test_parquet_with_a_matrix_millimetres_and_a_miss(tmp_path):
    entries = [f"r{i}{j}" for i in range(3) for j in range(3)]
    frame = table().drop(columns=QUATERNION)
    frame[entries] = NOISY["R"].reshape(-1, 9)
    frame[["x", "y", "z", "dx", "dy", "dz"]] *= 1000
    frame.loc[5, ["x", "y", "z"]] = np.nan
    frame.to_parquet(tmp_path / "t.parquet")
    assert "--length-unit" in refusal("smooth", tmp_path / "t.parquet", "--out", tmp_path / "out.parquet")
    run("smooth", tmp_path / "t.parquet", "--out", tmp_path / "out.parquet", "--length-unit", "mm")
    out, source = pd.read_parquet(tmp_path / "out.parquet"), NOISY | {"measured_mask": np.arange(40) != 5}
    assert out.timestamp_ns.equals(frame.timestamp_ns)
    assert_is_smoothed(out[["x", "y", "z"]] / 1000, out[entries].to_numpy().reshape(-1, 3, 3), source=source)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda t: t.rename(columns={"timestamp_ns": "time"}), "--time-unit"),
        (lambda t: t.rename(columns={"timestamp_ns": "frame"}), "--fps"),
        (lambda t: t.rename(columns=dict(zip(QUATERNION, ["q0", "q1", "q2", "q3"]))), "--quaternion"),
        (lambda t: t.drop(columns=QUATERNION).assign(yaw=170.0), "--angle-unit"),
        (lambda t: t.drop(columns=QUATERNION), "no columns give the rotation"),
        (lambda t: pd.concat([t, t[3:4]]), "repeated timestamp, 1700000000.3"),
        (lambda t: t.assign(y=["1,234.5", *t.y[1:]]), "thousands"),
        (lambda t: t.assign(z=[*t.z[:2], "far", *t.z[3:]]), "line 4, column z"),
        (lambda t: t.assign(dx=[*t.dx[:2], -1, *t.dx[3:]]), "row 4: track '007'"),
        (lambda t: t.assign(qw=5.0), "not a rotation"),
        (lambda t: t[:0], "no rows"),
    ],
)
def test_doubt_gets_a_message_and_no_output(tmp_path, change, named):
    change(table()).to_csv(tmp_path / "t.csv", index=False)
    message = refusal("smooth", tmp_path / "t.csv", "--out", tmp_path / "out.csv")
    assert named in message and "t.csv" in message
    assert [path.name for path in tmp_path.iterdir()] == ["t.csv"]


def test_output_is_not_overwritten_unasked(tmp_path):
    out = smoothed(tmp_path, "t.csv", table().to_csv())
    assert "--overwrite" in refusal("smooth", tmp_path / "t.csv", "--out", out)
    assert "holds the input" in refusal("smooth", tmp_path / "t.csv", "--out", tmp_path, "--overwrite")
    run("smooth", tmp_path / "t.csv", "--out", out, "--overwrite")
    assert len(pd.read_csv(out)) == 40


def tum(track, miss=()):
    rows = np.c_[track["center"], Rotation.from_matrix(track["R"]).as_quat()]
    rows[list(miss)] = 0
    lines = [
        f"{t // 10**9}.{t % 10**9:09} " + " ".join(map(repr, row))
        for t, row in zip(track["timestamps_ns"], rows.tolist())
    ]
    return "\n".join(["# timestamp x y z qx qy qz qw", *lines, ""])


@pytest.mark.parametrize("mark", ".,")
def test_tum(tmp_path, mark):
    text = smoothed(tmp_path, "t.txt", tum(NOISY, [7]).replace(".", mark), "--dims", "1,0.5,0.7").read_text()
    out = np.loadtxt(text.replace(mark, ".").splitlines())
    assert text.startswith(f"# timestamp x y z qx qy qz qw\n1700000000{mark}000000001 ")
    source = NOISY | {"measured_mask": np.arange(40) != 7}
    assert_is_smoothed(out[:, 1:4], Rotation.from_quat(out[:, 4:]).as_matrix(), [1, 0.5, 0.7], source)


def test_foundation_pose_folder(tmp_path):
    (tmp_path / "ob_in_cam").mkdir()
    for stamp, center, R in zip(NOISY["timestamps_ns"], NOISY["center"], NOISY["R"]):
        np.savetxt(tmp_path / "ob_in_cam" / f"{stamp}.txt", np.r_[np.c_[R, center], [[0, 0, 0, 1]]])
    run("smooth", tmp_path / "ob_in_cam", "--out", tmp_path / "out", "--dims", "1,0.5,0.7")
    poses = np.array([np.loadtxt(tmp_path / "out" / f"{stamp}.txt") for stamp in NOISY["timestamps_ns"]])
    assert_is_smoothed(poses[:, :3, 3], poses[:, :3, :3], [1, 0.5, 0.7])


def kitti(noise, ids=(4, 9), detections=False):
    """Two cars, the first of which turns through ±π, with some headings reversed."""
    rng, lines = np.random.default_rng(0), []
    for frame in range(30):
        for lane, name in enumerate(ids):
            yaw = (3.0 + 0.01 * frame + np.pi * (noise > 0 and frame % 7 == 3) + np.pi) % (2 * np.pi) - np.pi
            box = np.array([1.5, 1.7, 4.2, 6 * lane - 0.2 * frame, 1.6, 20, yaw]) + noise * rng.normal(size=7)
            cells = (
                [frame, 2, 0, 0, 9, 9, 0.8, *box, 0]
                if detections
                else [frame, name, "Car", 0, 0, 0.1, 1, 2, 3, 4, *box]
            )
            lines.append(("," if detections else " ").join(map(str, cells)))
        lines += [f"{frame} -1 DontCare -1 -1 -10 1 2 3 4 -1000 -1000 -1000 -10 -1 -1 -1"] * (not detections)
    return "\n".join(lines)


def test_kitti_results_keep_their_heading_and_other_cells(tmp_path):
    out = smoothed(tmp_path, "0001.txt", kitti(0.05)).read_text()
    got, given, truth = (np.loadtxt(text.splitlines(), str) for text in (out, kitti(0.05), kitti(0)))
    cars, kept = given[:, 2] == "Car", [0, 1, 2, 3, 4, 6, 7, 8, 9]
    assert (got[~cars] == given[~cars]).all() and (got[:, kept] == given[:, kept]).all()
    error = got[cars, 10:].astype(float) - truth[cars, 10:].astype(float)
    error[:, -1] = np.angle(np.exp(1j * error[:, -1]))
    assert np.abs(error).mean(0).max() < 0.03


@pytest.mark.parametrize("detections", [True, False])
def test_import_matches_kitti_boxes_by_distance(tmp_path, detections):
    for folder, text in (("found", kitti(0.05, (1, 0), detections)), ("truth", kitti(0))):
        (tmp_path / folder).mkdir()
        for video in ("0000", "0001"):
            (tmp_path / folder / f"{video}.txt").write_text(text)
    run("import", tmp_path / "found", "--truth", tmp_path / "truth", "--out", tmp_path / "c", "--val-videos", "0001")
    corpus = Corpus(tmp_path / "c")
    tracks = corpus.read(groups=["gt", "kalman"])
    assert (corpus.object_id, corpus.split().validation) == (["4", "9", "4", "9"], ["0001"])
    np.testing.assert_allclose(tracks.gt[0].center, [0, 0.85, 20])
    np.testing.assert_allclose(tracks.gt[0].dims, [4.2, 1.5, 1.7])
    assert tracks.measured.all() and (tracks.noisy.center - tracks.gt.center).abs().max() < 0.3


def test_import_pairs_poses_by_time_and_adds_cameras(tmp_path):
    for name, text in (("found", tum(NOISY, [0, 1, 10])), ("truth", tum(TRUTH)), ("camera", tum(TRUTH))):
        (tmp_path / f"{name}.txt").write_text(text)
    options = ["--truth", tmp_path / "truth.txt", "--camera", tmp_path / "camera.txt", "--every=2", "--trim"]
    run("import", tmp_path / "found.txt", *options, "--dims=1,2,3", "--out", tmp_path / "c")
    tracks = Corpus(tmp_path / "c").read(groups=["gt", "extrinsics"])
    assert tracks.timestamps_ns.tolist() == list(TRUTH["timestamps_ns"][2::2])
    assert (~tracks.measured).nonzero().tolist() == [[4]]
    np.testing.assert_allclose(tracks.noisy.center[0], NOISY["center"][2])
    np.testing.assert_allclose(tracks.extrinsics[:, :3, :3], TRUTH["R"][2::2], atol=1e-12)


@pytest.mark.parametrize("form", ["json", "csv"])
def test_import_shirt(tmp_path, form):
    names = [f"img{n + 1:06}.jpg" for n in range(40)]

    def entries(track, end):
        q = Rotation.from_matrix(track["R"]).as_quat(scalar_first=True).tolist()
        return [
            {"filename": n, f"q_vbs2tango{end}": a, f"r_Vo2To_vbs{end}": b}
            for n, a, b in zip(names, q, track["center"].tolist())
        ]

    (tmp_path / "roe1.json").write_text(json.dumps(entries(TRUTH, "_true")))
    (tmp_path / "p.json").write_text(json.dumps(entries(NOISY, "_pred")[::-1]))
    table()[["x", "y", "z", *QUATERNION]].assign(filename=names).to_csv(tmp_path / "p.csv")
    run("import", tmp_path / f"p.{form}", "--truth", tmp_path / "roe1.json", "--out", tmp_path / "c")
    corpus = Corpus(tmp_path / "c")
    tracks = corpus.read(groups=["gt"])
    assert not corpus.symmetric and tracks.step_seconds == 5
    np.testing.assert_allclose(tracks.noisy.R, NOISY["R"], atol=1e-9)
    np.testing.assert_allclose(tracks.gt.R, TRUTH["R"], atol=1e-9)
