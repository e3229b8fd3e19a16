"""Tables as people save them, and what a smoothed table keeps."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.transform import Rotation

from tests.builders import clean_motion, refusal, run, with_noise
from tests.formats.samples import (
    NOISY,
    QUATERNION,
    TRUTH,
    assert_is_smoothed,
    read,
    rms,
    rotations,
    save,
    smoothed,
    table,
)
from trackb import Smoother
from trackb.tracks import checks

VARIANTS = {
    "clean": (lambda t: t.to_csv(index=False), {}),
    "semicolons": (lambda t: t.to_csv(index=False, sep=";", decimal=","), {"sep": ";", "decimal": ","}),
    "quoted commas": (lambda t: t.to_csv(index=False, decimal=","), {"decimal": ","}),
    "all quoted": (lambda t: t.to_csv(index=False, quoting=1), {}),
    "tabs": (lambda t: t.to_csv(index=False, sep="\t"), {"sep": "\t"}),
    "excel": (lambda t: "\ufeff" + t.to_csv(index=False, lineterminator="\r\n"), {}),
    "old mac": (lambda t: t.to_csv(index=False, lineterminator="\r"), {}),
    "capitals": (lambda t: t.rename(columns=lambda name: f" {name.upper()} ").to_csv(index=False), {}),
    "blank rows": (lambda t: t.to_csv(index=False).replace("\n", "\n\n,,,\n", 5), {}),
    "comments": (lambda t: t.to_csv(index=False).replace("\n", "\n#" + ",1" * 12 + "\n", 2), {"comment": "#"}),
    "title": (lambda t: "Run 3, left camera\n\n" + t.to_csv(index=False), {"skiprows": 2}),
    "unsorted": (lambda t: t.sample(frac=1, random_state=0).to_csv(index=False), {}),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_table_as_people_save_it_gives_the_same_boxes(tmp_path, variant):
    as_text, options = VARIANTS[variant]
    out = pd.read_csv(smoothed(tmp_path, "t.csv", as_text(table())), **options, converters={10: str, 11: str})
    out = out.rename(columns=lambda name: name.strip().lower()).dropna(subset="x").sort_values("timestamp_ns")
    assert list(out.timestamp_ns) == list(map(str, NOISY["timestamps_ns"]))
    assert set(out.object_id) == {"007"} and set(out.note) == {'a "b", =c; d'}
    assert_is_smoothed(out[["x", "y", "z"]], rotations(out).as_matrix())


def test_other_cells_keep_every_byte(tmp_path):
    others = ['"=1+1"', '" a, ""b"" "', '5" disk', '"two\r\nlines"', " 1.50", '""', '"é,"', "#3"]
    rows = [f"{others[n % 8]},{n / 10},{n % 2 / 99},2,3,0.1,{others[(n + 1) % 8]}" for n in range(16)]
    text = "\r\n".join(['\ufeff"first",time_s,x,y,z,yaw,last', *rows, "", "# the end", ""])
    out = smoothed(tmp_path, "t.csv", text).read_bytes().decode()
    for number, row in enumerate(rows):
        start, end = f"{others[number % 8]},{number / 10},", f",{others[(number + 1) % 8]}\r\n"
        at = out.index(start) + len(start)
        box = out[at : out.index(end, at)]
        assert len(list(map(float, box.split(",")))) == 4
        out = out.replace(start + box + end, row + "\r\n")
    assert out == text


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
    assert_is_smoothed(out[["x", "y", "z"]] / 1000, out[entries].to_numpy().reshape(-1, 3, 3), source)


def test_the_outputs_suffix_says_what_it_is(tmp_path):
    source = save(tmp_path, {"t.csv": table().to_csv(index=False)})
    for name, next_name in (("t.csv", "a.parquet"), ("a.parquet", "b.feather"), ("b.feather", "c.csv")):
        run("smooth", tmp_path / name, "--out", tmp_path / next_name)
    first, last = pd.read_parquet(tmp_path / "a.parquet"), pd.read_csv(tmp_path / "c.csv", dtype={"object_id": str})
    assert_is_smoothed(first[["x", "y", "z"]], rotations(first).as_matrix())
    for out in (first, pd.read_feather(tmp_path / "b.feather"), last):
        assert out[["timestamp_ns", "object_id", "note"]].values.tolist() == table().iloc[:, -3:].values.tolist()
    assert "cannot be written as .json" in refusal("smooth", source, "--out", tmp_path / "s.json")


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_uncertainty_and_velocities_are_added_as_columns(tmp_path, suffix):
    source, out = save(tmp_path, {"t.csv": table()[::-1].to_csv(index=False)}), tmp_path / f"s.{suffix}"
    run("smooth", source, "--out", out, "--with-uncertainty")
    got, expected = getattr(pd, f"read_{suffix}")(out)[::-1], Smoother.load().smooth(**NOISY)
    assert list(got.columns[:13]) == list(table().columns)
    parts = expected.center_uncertainty, expected.rotation_uncertainty, expected.velocity, expected.angular_velocity
    np.testing.assert_allclose(got.iloc[:, 13:], np.column_stack(parts), atol=1e-4)


def test_every_spelling_of_the_rotation_is_smoothed_and_other_angles_are_not(tmp_path, capsys):
    frame, turns = table(), Rotation.from_matrix(NOISY["R"])
    frame[["yaw", "pitch", "roll"]] = turns.as_euler("ZYX", degrees=True)
    frame[["rvec_x", "rvec_y", "rvec_z"]] = turns.as_rotvec()
    frame[["angle_x", "angle_y", "angle_z"]] = 0.5
    out = pd.read_csv(smoothed(tmp_path, "t.csv", frame.to_csv(index=False)))
    assert_is_smoothed(out[["x", "y", "z"]], rotations(out).as_matrix())
    np.testing.assert_allclose(out[["yaw", "pitch", "roll"]], rotations(out).as_euler("ZYX", degrees=True), atol=1e-5)
    np.testing.assert_allclose(out[["rvec_x", "rvec_y", "rvec_z"]], rotations(out).as_rotvec(), atol=1e-6)
    assert (out.angle_x == 0.5).all() and "Left alone: note, angle_x" in capsys.readouterr().out


def test_a_yaw_beside_a_quaternion_follows_it_and_keeps_counting_to_a_full_turn(tmp_path):
    frame = table()
    frame["yaw"] = 3 + 0.02 * np.arange(40) + np.random.default_rng(0).normal(0, 0.03, 40)
    frame[QUATERNION] = Rotation.from_euler("z", frame[["yaw"]].to_numpy(copy=True)).as_quat()
    out = pd.read_csv(smoothed(tmp_path, "t.csv", frame.to_csv(index=False)))
    np.testing.assert_allclose(out.yaw, rotations(out).as_euler("ZYX")[:, 0] % (2 * np.pi), atol=1e-3)
    assert rms(out.yaw - 3 - 0.02 * np.arange(40)) < 0.02


def two_objects(name, offset_ns=0):
    other = with_noise(clean_motion(40, start_ns=TRUTH["timestamps_ns"][0] + offset_ns), seed=1, level=0.03)
    both = pd.concat([table(object_id="a"), table(other | {"center": other["center"] + [5.7, 0, 0]}, "b")])
    return both.sort_values("timestamp_ns").rename(columns={"object_id": name})


@pytest.mark.parametrize(("name", "options"), [("tracking_id", []), ("who", ["--columns=id=who"])])
def test_objects_stay_apart(tmp_path, name, options):
    given = two_objects(name, 5 * 10**7)
    out = pd.read_csv(smoothed(tmp_path, "t.csv", given.to_csv(index=False), *options))
    assert np.abs(out.x.to_numpy() - given.x.to_numpy()).max() < 0.2


def test_an_id_that_counts_rows_names_no_object(tmp_path):
    frame = table().drop(columns="object_id").assign(id=range(40), seq=range(40))
    out = pd.read_csv(smoothed(tmp_path, "t.csv", frame.to_csv(index=False)))
    assert_is_smoothed(out[["x", "y", "z"]], rotations(out).as_matrix())


def test_a_class_that_wavers_does_not_cut_a_track(tmp_path):
    frame = table().assign(category=["car", "van", "car", "car"] * 10)
    out = pd.read_csv(smoothed(tmp_path, "t.csv", frame.to_csv(index=False)))
    assert_is_smoothed(out[["x", "y", "z"]], rotations(out).as_matrix())


def test_dates(tmp_path):
    text = "time,x,y,z,yaw\n2024-05-01T10:00:00.1Z,1,2,3,0\n2024-05-01T12:00:00.25+02:00,1,2,3,0\n"
    assert read(save(tmp_path, {"t.csv": text})).timestamps_ns.tolist() == [1714557600100000000, 1714557600250000000]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda t: t.assign(time=np.arange(40) * 33).drop(columns="timestamp_ns"), "--time-unit"),
        (lambda t: t.rename(columns={"timestamp_ns": "frame"}), "--fps"),
        (lambda t: t.assign(frame=range(40), timestamp_ns=t.x.rank().astype(int) * 10**7), "different orders"),
        (lambda t: t.rename(columns=dict(zip(QUATERNION, ["q0", "q1", "q2", "q3"]))), "--quaternion"),
        (lambda t: t.drop(columns=QUATERNION).assign(yaw=170.0), "--angle-unit"),
        (lambda t: t.drop(columns=QUATERNION).assign(yaw=np.random.default_rng(0).normal(2, 1, 40)), "--angle-unit"),
        (lambda t: t.drop(columns=QUATERNION), "no columns give the rotation"),
        (lambda t: pd.concat([t, t[3:4].assign(x=9.0)]), "repeated timestamp, 1700000000.3"),
        (lambda t: two_objects("who"), "--columns id=NAME"),
        (lambda t: two_objects("who", 5 * 10**7), "--columns id=who"),
        (lambda t: two_objects("who", 5 * 10**7).drop(columns="who"), "2 objects in turn"),
        (lambda t: t.assign(y=["1,234.5", *t.y[1:]]), "thousands"),
        (lambda t: t.assign(z=[*t.z[:2], "far", *t.z[3:]]), "line 4, column z"),
        (lambda t: t.assign(dx=[*t.dx[:2], -1, *t.dx[3:]]), "line 4: track '007'"),
        (lambda t: t.assign(qw=5.0), "not a rotation"),
        (lambda t: t.assign(qw=np.nan), "a column with no values"),
        (lambda t: t[:0], "no rows"),
    ],
)
def test_doubt_gets_a_message_and_no_output(tmp_path, change, named):
    change(table()).to_csv(tmp_path / "t.csv", index=False)
    message = refusal("smooth", tmp_path / "t.csv", "--out", tmp_path / "out.csv")
    assert named in message and "t.csv" in message
    assert [path.name for path in tmp_path.iterdir()] == ["t.csv"]


@pytest.mark.parametrize(
    ("columns", "named"), [("id=objet", "no column 'objet'"), ("colour=note", "--columns colour=")]
)
def test_a_mistake_in_the_named_columns_is_not_passed_over(tmp_path, columns, named):
    source = save(tmp_path, {"t.csv": table().to_csv(index=False)})
    assert named in refusal("smooth", source, "--out", tmp_path / "s.csv", "--columns", columns)


def test_a_track_past_the_limit_is_refused_before_its_numbers_are_read(tmp_path, monkeypatch):
    monkeypatch.setattr(checks, "MAX_TRACK_FRAMES", 40)
    assert len(read(save(tmp_path, {"a.csv": two_objects("id").to_csv(index=False)}))) == 80
    source = save(tmp_path, {"b.csv": pd.concat([table(), table()[:1]]).assign(x="?").to_csv(index=False)})
    assert "'007' has 41 frames" in refusal("smooth", source, "--out", tmp_path / "s.csv")
