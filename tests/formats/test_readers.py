"""Each reader against literal values of known meaning, and each writer against its reader."""

import json
import re
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pytest
import torch
from pyarrow import feather
from scipy.spatial.transform import Rotation

from tests.formats.samples import read, save
from trackb import InputError
from trackb.formats import writing
from trackb.formats.conventions import Conventions
from trackb.formats.grouping import group
from trackb.geometry.boxes import Boxes
from trackb.tracks.checks import Findings

# Most samples hold one box at (1, 2, 3) m whose x axis points along the file's y, and whose y axis along its z.
CYCLE = [[0, 0, 1], [1, 0, 0], [0, 1, 0]]
# A quarter turn about z. Its quaternion tells w from x, y and z.
QUARTER, H = [[0, -1, 0], [1, 0, 0], [0, 0, 1]], 0.5**0.5
ABOUT_Y = [[0, 0, 1], [0, 1, 0], [-1, 0, 0]]
NS = 1403636579763555584
HALF_PI = np.pi / 2


class Sample(NamedTuple):
    files: dict[str, str]
    R: list
    time: int
    dims: list | None = None
    name: tuple = ("", "", "")
    given: dict | None = None
    folder: str | None = None


def table(header, row, *expected, **more):
    return Sample({"t.csv": f"time_s,x,y,z,{header}\n0.5,1,2,3,{row}\n"}, expected[0], 5 * 10**8, *expected[1:], **more)


def motive(order, parts, cells):
    count = len(parts) + 3
    return (
        f"Format Version,1.23,Take Name,a,Take Notes,,Rotation Type,{order},Length Units,Centimeters\n\n"
        f",Type{',Rigid Body' * (count + 1)},Marker,Marker,Marker\n,Name{',drone' * (count + 1)},m1,m1,m1\n"
        f",ID{',1' * (count + 4)}\n,{',Rotation' * len(parts)},Position,Position,Position,Error{',Position' * 3}\n"
        f"Frame,Time (Seconds),{','.join(parts)},X,Y,Z,,X,Y,Z\n60,0.500000,{cells},100,200,300,0.01,7,8,9\n"
    )


def vicon(title, parts, units, cells):
    return (
        f"Objects\n200\n,,{title} cart:cart,,,,,\nFrame,Sub Frame,{parts},TX,TY,TZ\n,,{units},mm,mm,mm\n"
        f"100,0,{cells},1000,2000,3000\n101,0\n\nTrajectories\n200\n,,cart:m1,,\nFrame,Sub Frame,X,Y,Z\n1,0,4,5,6\n"
    )


NUSCENES = {"sample_token": "s", "translation": [1, 2, 3], "size": [1.8, 4.5, 1.5], "rotation": [H, 0, 0, H]}
SAMPLE_JSON = json.dumps([{"token": "s", "timestamp": 1532402927647951, "scene_token": "scene"}])
ROS = "%time,field.header.seq,field.header.stamp,field.header.frame_id,"
MODELS = {"5": {"min_x": -40, "min_y": -30, "min_z": 0, "size_x": 80, "size_y": 60, "size_z": 200, "diameter": 220}}
PSR = {"position": dict(zip("xyz", [1, 2, 3])), "scale": dict(zip("xyz", [4.5, 1.8, 1.5]))}
CAR = [4.5, 1.8, 1.5]
SAMPLES = {
    "quaternion": table("qx,qy,qz,qw", f"0,0,{H},{H}", QUARTER),
    "numbered quaternion": table("q0,q1,q2,q3", f"{H},0,0,{H}", QUARTER, given={"quaternion": "wxyz"}),
    "matrix": table("r11,r12,r13,r21,r22,r23,r31,r32,r33", "0,0,1,1,0,0,0,1,0", CYCLE),
    "rvec": table("rvec_x,rvec_y,rvec_z,marker_id", f"0,0,{HALF_PI},23", QUARTER, name=("", "23", "")),
    "roll, pitch and yaw": table("roll_deg,pitch_deg,yaw_deg,l,w,h", "90,0,90,4.5,1.8,1.5", CYCLE, CAR),
    "roll, pitch and yaw, y up": table("roll,pitch,yaw", f"{HALF_PI},0,{HALF_PI}", CYCLE, given={"up": "y"}),
    "euler": table("rx,ry,rz", f"{HALF_PI},{HALF_PI},0", CYCLE, given={"angles": "xyz"}),
    "yaw, y up": table("length,width,height,heading (degrees)", "4.5,1.8,1.5,90", ABOUT_Y, [4.5, 1.5, 1.8]),
    "yaw, z up": table("length,width,height,yaw", f"4.5,1.8,1.5,{HALF_PI}", QUARTER, CAR, given={"up": "z"}),
    "depth": table("width,height,depth,yaw", f"4.5,1.8,1.5,{HALF_PI}", ABOUT_Y, CAR),
    "scale": table("scale_x,scale_y,scale_z,yaw,tracking_id", f"4.5,1.8,1.5,{HALF_PI},8", ABOUT_Y, CAR, ("", "8", "")),
    "units in words": Sample(
        {"t.csv": "Time (milliseconds),x (meters),Y [cm],zMm,yaw\n500,1,200,3000,0\n"}, np.eye(3), 5 * 10**8
    ),
    "named columns": Sample(
        {"t.csv": "when,x,pos_east,pos_north,pos_up,which,bearing\n500,9,1,2,3,a,90\n"}, ABOUT_Y, 5 * 10**8, None,
        ("", "a", ""),
        {"columns": dict(time_ms="when", x="pos_east", y="pos_north", z="POS UP", id="which", yaw_deg="bearing")},
    ),
    "numbered columns": Sample(
        {"t.txt": f"1 2 3 {H} 0 0 {H} 0.5\n"}, QUARTER, 5 * 10**8,
        given={"columns": dict(zip(["x", "y", "z", "qw", "qx", "qy", "qz", "time_s"], "12345678"))},
    ),
    "TUM": Sample({"t.txt": f"# poses\n1305031102.175304 1 2 3 0 0 {H} {H}\n"}, QUARTER, 1305031102175304000),
    "TUM as NumPy saves it": Sample(
        {"t.txt": f"1.403636579763555584e+09 1e0 2.0e+00 3 0 0 {H} {H}\n"}, QUARTER, NS
    ),
    "TUM in nanoseconds": Sample({"t.txt": f"{NS} 1 2 3 0 0 {H} {H}\n"}, QUARTER, NS),
    "a comment with w first": Sample({"t.txt": f"# t x y z qw qx qy qz\n1 1 2 3 {H} 0 0 {H}\n"}, QUARTER, 10**9),
    "EuRoC": Sample(
        {"data.csv": "#timestamp [ns],p_RS_R_x [m],p_RS_R_y [m],p_RS_R_z [m],q_RS_w [],q_RS_x [],q_RS_y [],q_RS_z []\n"
         f"{NS},1,2,3,{H},0,0,{H}\n"}, QUARTER, NS,
    ),
    "VINS-Mono": Sample({"v.csv": f"{NS},1,2,3,{H},0,0,{H},0.1,0.2,0.3,\n"}, QUARTER, NS, given={"quaternion": "wxyz"}),
    "rostopic": Sample(
        {"p.csv": ROS + "field.child_frame_id," + ",".join(f"field.transform.{x}" for x in (
            "translation.x", "translation.y", "translation.z", "rotation.x", "rotation.y", "rotation.z", "rotation.w"))
         + f"\n{NS + 999},4,{NS},map,base,1,2,3,0,0,{H},{H}\n"}, QUARTER, NS, None, ("", "base", ""),
    ),
    "KITTI odometry": Sample({"00.txt": "0 0 1 1 1 0 0 2 0 1 0 3\n"}, CYCLE, 0),
    "KITTI tracks": Sample(
        {"0001.txt": f"5 3 Car 0 0 -1 1 2 3 4 1.5 1.8 4.5 1 2.75 3 {HALF_PI} 0.9\n"},
        ABOUT_Y, 5 * 10**8, [4.5, 1.5, 1.8], ("", "3", "Car"),
    ),
    "BOP results": Sample(
        {"m_ycbv-test.csv": "scene_id,im_id,obj_id,score,R,t,time\n48,15,5,0.9,0 0 1 1 0 0 0 1 0,1000 2000 3000,0.2\n"},
        CYCLE, 5 * 10**8, None, ("48", "5", "5"),
    ),
    "BOP truth": Sample(  # the model's box has its center 100 mm along the model's z, which is the camera's x
        {"test/000048/scene_gt.json": json.dumps(
            {"15": [{"obj_id": 5, "cam_R_m2c": np.ravel(CYCLE).tolist(), "cam_t_m2c": [900, 2000, 3000]}]}),
         "models/models_info.json": json.dumps(MODELS)}, CYCLE, 5 * 10**8, [0.08, 0.06, 0.2], ("", "5", "5"),
    ),
    "BOP cameras": Sample(
        {"scene_camera.json": json.dumps(
            {"15": {"cam_R_w2c": np.transpose(CYCLE).ravel().tolist(), "cam_t_w2c": [-2000, -3000, -1000]}})},
        CYCLE, 5 * 10**8,
    ),
    "nuScenes results": Sample(
        {"r.json": json.dumps({"results": {"s": [NUSCENES | {"tracking_id": "7", "tracking_name": "car"}]}}),
         "sample.json": SAMPLE_JSON}, QUARTER, 1532402927647951000, CAR, ("scene", "7", "car"),
    ),
    "nuScenes truth": Sample(
        {"sample_annotation.json": json.dumps([NUSCENES | {"instance_token": "i"}]), "sample.json": SAMPLE_JSON,
         "instance.json": '[{"token": "i", "category_token": "c"}]',
         "category.json": '[{"token": "c", "name": "vehicle.bus.rigid"}]'},
        QUARTER, 1532402927647951000, CAR, ("scene", "i", "bus"),
    ),
    "nuScenes ego poses": Sample(
        {"ego_pose.json": json.dumps([
            {"token": "e", "timestamp": 5, "translation": [1, 2, 3], "rotation": [H, 0, 0, H]}])},
        QUARTER, 5000,
    ),
    "SUSTechPOINTS": Sample(
        {"label/000005.json": json.dumps(
            [{"obj_id": "2", "obj_type": "Car", "psr": PSR | {"rotation": {"x": HALF_PI, "y": HALF_PI, "z": 0}}}]),
         "label/000006.json": "[]"}, CYCLE, 5 * 10**8, CAR, ("", "2", "Car"), folder="label",
    ),
    "SHIRT": Sample(
        {"roe1.json": json.dumps(
            [{"filename": "img000002.jpg", "q_vbs2tango_true": [H, 0, 0, H], "r_Vo2To_vbs_true": [1, 2, 3]}])},
        QUARTER, 10**10,
    ),
    "FoundationPose": Sample(
        {"ob_in_cam/1700000000.25.txt": "0 0 1 1\n1 0 0 2\n0 1 0 3\n0 0 0 1\n"},
        CYCLE, 1700000000250000000, given={"time_unit": "s"}, folder="ob_in_cam",
    ),
    "Motive": Sample(
        {"t.csv": motive("Quaternion", "XYZW", f"0,0,{H},{H}")}, QUARTER, 5 * 10**8, None, ("", "drone", "")
    ),
    "Motive, Euler": Sample({"t.csv": motive("ZYX", "XYZ", "90,0,90")}, CYCLE, 5 * 10**8, None, ("", "drone", "")),
    "Vicon": Sample(
        {"t.csv": vicon("Global Angle (Quaternion)", "RX,RY,RZ,RW", ",,,", f"0,0,{H},{H}")},
        QUARTER, 5 * 10**8, None, ("", "cart", ""),
    ),
    "Vicon, helical": Sample(
        {"t.csv": vicon("Global Angle", "RX,RY,RZ", "rad,rad,rad", ",".join([str(2 * np.pi / 3 / 3**0.5)] * 3))},
        CYCLE, 5 * 10**8, None, ("", "cart", ""),
    ),
}  # fmt: skip


def opened(folder, sample):
    path = save(folder, sample.files)
    return read(folder / sample.folder if sample.folder else path, **sample.given or {})


def assert_holds(document, sample):
    np.testing.assert_allclose(document.center[0], [1, 2, 3], atol=1e-9)
    np.testing.assert_allclose(document.R[0], sample.R, atol=1e-9)
    assert (document.timestamps_ns[0], document.names[document.named[0]]) == (sample.time, sample.name)
    assert document.dims is None if sample.dims is None else np.allclose(document.dims[0], sample.dims)


@pytest.mark.parametrize("name", SAMPLES)
def test_a_reader_knows_what_its_numbers_mean(tmp_path, name):
    assert_holds(opened(tmp_path, SAMPLES[name]), SAMPLES[name])


def test_argoverse(tmp_path):
    row = {"timestamp_ns": 315969904359876000, "track_uuid": "u", "category": "BUS", "num_interior_pts": 5}
    row |= zip(
        ["length_m", "width_m", "height_m", "qw", "qx", "qy", "qz", "tx_m", "ty_m", "tz_m"], [*CAR, H, 0, 0, H, 1, 2, 3]
    )
    (tmp_path / "log1/sensors").mkdir(parents=True)
    feather.write_feather(pa.Table.from_pylist([row]), tmp_path / "log1/annotations.feather")
    document = read(tmp_path)
    assert_holds(document, Sample({}, QUARTER, row["timestamp_ns"], CAR, ("", "u", "BUS")))
    assert document.videos == ["log1"]


@pytest.mark.parametrize("name", SAMPLES)
def test_any_box_that_is_written_is_read_back(tmp_path, name):
    sample, rng = SAMPLES[name], np.random.default_rng(list(name.encode()))
    document = opened(tmp_path / "in", sample)
    count, only_yaw = (
        len(document),
        "about y)" in document.roles["rotation"] or "about z)" in document.roles["rotation"],
    )
    axis = Rotation.from_matrix(sample.R).as_rotvec() + np.array([0, 1e-9, 0])
    turns = rng.uniform(-3, 3) * axis / np.linalg.norm(axis) if only_yaw else rng.normal(size=3)
    dims = rng.uniform(1, 2, 3) if name != "BOP truth" else sample.dims
    parts = rng.normal(size=3), dims, Rotation.from_rotvec(turns).as_matrix()
    boxes = Boxes(*(torch.tensor(np.stack([part] * count)) for part in parts))
    save(tmp_path / "out", {key: text for key, text in sample.files.items() if not sample.folder} or {"x": ""})
    out = tmp_path / "out" / document.path.relative_to(tmp_path / "in")
    writing.write(document, boxes, {}, out, document.grid.container)
    again = read(out, **sample.given or {})
    np.testing.assert_allclose(again.center, boxes.center, atol=1e-7)
    np.testing.assert_allclose(again.R, boxes.R, atol=1e-7)
    assert sample.dims is None or np.allclose(again.dims, boxes.dims)
    assert (again.timestamps_ns == document.timestamps_ns).all() and again.names == document.names


@pytest.mark.parametrize(
    ("files", "named"),
    [
        ({"t.csv": f"{NS},1,2,3,{H},0,0,{H}\n"}, "--quaternion"),  # EuRoC without its header
        ({"t.csv": f"stamp,a,b,c,w,i,j,k\n1.5,1,2,3,{H},0,0,{H}\n"}, "--columns"),  # not TUM under a title
        ({"t.txt": "0 1 2 3 O 0 O 1\n1 1 2 3 0 0 0 1\n"}, "line 1 is like the rows"),  # and is no title
        ({"t.csv": "time_s,x,y,z,yaw\n#REF!,1,2,3,0\n1,1,2,3,0\n"}, "line 2, column time_s"),  # and is no comment
        ({"t.csv": "time_s,x,y,z,rx,ry,rz\n0,1,2,3,0,0,1\n"}, "--angles"),
        ({"t.csv": vicon("Segment", "RX,RY,RZ", "deg,deg,deg", "1,2,3")}, "--angles"),
        ({"r.json": SAMPLES["nuScenes results"].files["r.json"]}, "--samples"),
        ({"r.json": '{"results": '}, "not valid JSON"),
        (
            {"r.json": '[{"filename": "1.jpg", "q_vbs2tango": [1, 0], "r_Vo2To_vbs": [1, 2, 3]}]'},
            "entry 1: q_vbs2tango",
        ),
        ({"t.csv": "scene_id,im_id,obj_id,score,R,t,time\n1,1,1,1,1 0 0,1 2 3,1\n"}, "line 2: R must hold 9"),
    ],
)
def test_what_is_in_doubt_is_not_guessed(tmp_path, files, named):
    with pytest.raises(InputError, match=named):
        read(save(tmp_path, files))


@pytest.mark.parametrize(
    ("names", "seconds"),
    [
        (["1700000000.9", "1700000000.95", "1700000001.05"], [0, 0.05, 0.15]),
        (["9.5", "10.25", "10.5"], [0, 0.75, 1]),
        (["1700000000_900000000", "1700000001_000000000"], [0, 0.1]),
        (["1700000000900", "1700000000933"], [0, 0.033]),
        (["cam0_9", "cam0_12"], [0, 0.1]),
    ],
)
def test_files_are_ordered_by_the_time_in_their_names(tmp_path, names, seconds):
    save(tmp_path, {f"{name}.txt": f"1 0 0 {at}\n0 1 0 0\n0 0 1 1\n0 0 0 1\n" for at, name in enumerate(names)})
    document = read(tmp_path)
    stamps = document.timestamps_ns[document.center[:, 0].argsort()]
    np.testing.assert_allclose((stamps - stamps[0]) / 1e9, seconds)


def test_two_sequences_of_matrices_in_one_folder_are_refused(tmp_path):
    save(tmp_path, dict.fromkeys(["left_1.txt", "right_2.txt"], "1 0 0 0\n0 1 0 0\n0 0 1 1\n0 0 0 1\n"))
    with pytest.raises(InputError, match="order is in doubt"):
        read(tmp_path)


@pytest.mark.parametrize("name", SAMPLES)
def test_a_damaged_file_is_read_or_gets_a_message(tmp_path, name):
    sample, rng = SAMPLES[name], np.random.default_rng(list(name.encode()))
    for _ in range(8):
        file = rng.choice(list(sample.files))
        words = re.findall(r"[\w.]+|\W", sample.files[file])
        words[rng.integers(len(words))] = rng.choice(
            ["", "x", '"', ",", "\n", "null", "nan", "1e999", "-1", "[]", '"a"']
        )
        with suppress(InputError):
            document = opened(tmp_path, sample._replace(files=sample.files | {file: "".join(words)}))
            if document is not None:
                tracks = group(document, Conventions(), Findings()).tracks
                assert tracks.noisy.center.isfinite().all() and tracks.frames <= len(document)
