"""What each command may replace, tried from the command line."""

import os
from pathlib import Path

import numpy as np
import pytest

from tests.builders import clean_motion, refusal, run, with_noise
from trackb.corpus.corpus import Corpus


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """A user's folder: estimates, truth, a tracker's poses and notes."""
    monkeypatch.chdir(tmp_path)
    truth = clean_motion(frames=12)
    for name, track in (("e.csv", with_noise(truth)), ("t.csv", truth)):
        rows = [
            f"{video},1,{stamp},{x},{y},{z},1,0,0,0,1,0.5,0.7"
            for video in "ab"
            for stamp, (x, y, z) in zip(track["timestamps_ns"], track["center"])
        ]
        Path(name).write_text("\n".join(["video_id,object_id,timestamp_ns,x,y,z,qw,qx,qy,qz,dx,dy,dz", *rows]))
    os.makedirs("debug/ob_in_cam")
    for frame, center in enumerate(truth["center"]):
        np.savetxt(f"debug/ob_in_cam/{frame:06}.txt", np.r_[np.c_[np.eye(3), center], [[0, 0, 0, 1]]])
    os.mkdir("notes")
    for name in ("notes/todo.txt", "notes/plot.png", "notes/page.html", "notes/weights.pt"):
        Path(name).write_text("mine")


POSES = "smooth debug --fps 10 --dims 1,1,1 --method one_euro"


@pytest.mark.parametrize(
    "command",
    [
        "import e.csv --truth t.csv --out .",
        "import e.csv --truth t.csv --out t.csv",
        "import e.csv --truth t.csv --out notes",
        f"{POSES} --out debug",
        f"{POSES} --out debug/ob_in_cam",
        f"{POSES} --out notes",
        "smooth e.csv --out e.csv",
        "smooth e.csv --out t.csv",
        "simulate indoor --videos 2 --out notes",
        "view e.csv --out e.csv",
        "view e.csv --out notes/page.html",
        "export --out notes/weights.pt",
        "bound --out notes/plot.png",
    ],
)
def test_a_users_file_is_never_replaced_nor_overwrite_advised(command):
    before = contents()
    assert "--overwrite" not in refusal(*command.split())
    refusal(*command.split(), "--overwrite")
    assert contents() == before


@pytest.mark.parametrize(
    "command",
    [
        "import e.csv --truth t.csv --out out",
        f"{POSES} --out out",
        f"{POSES} --out debug/smoothed",
        "simulate indoor --videos 2 --out out",
    ],
)
def test_a_rerun_needs_overwrite_and_keeps_what_the_user_added(command):
    run(*command.split())
    added = Path(command.split()[-1], "notes.md")
    added.write_text("mine")
    assert "--overwrite" in refusal(*command.split())
    run(*command.split(), "--overwrite")
    assert added.read_text() == "mine" and not list(Path().rglob(".partial-*"))


def test_a_corpus_is_replaced_only_by_its_own_command_and_never_as_an_input():
    run("import", "e.csv", "--truth", "t.csv", "--out", "imported")
    for _ in range(2):
        run("smooth", "imported", "--method=one_euro", "--out", "imported/smoothed", "--overwrite")
    before = contents()
    refusal("simulate", "indoor", "--out", "imported", "--overwrite")
    assert "is a corpus" in refusal("evaluate", "--data.path=imported", "--out=imported/smoothed", "--overwrite")
    assert "input" in refusal("smooth", "imported/smoothed", "--out", "imported/smoothed", "--overwrite")
    assert contents() == before


def test_an_export_replaces_an_export_but_not_the_weights_that_it_reads():
    for _ in range(2):
        run("export", "--out", "w.pt", "--overwrite")
    assert "input" in refusal("export", "--checkpoint", "w.pt", "--out", "w.pt", "--overwrite")


def test_an_export_does_not_replace_calibrated_weights():
    run("import", "e.csv", "--truth", "t.csv", "--out", "imported")
    run("calibrate", "imported", "--out", "mine.pt")
    assert "not known to have written" in refusal("export", "--out", "mine.pt", "--overwrite")


def test_smooth_removes_the_draft_of_a_killed_one():
    os.mkdir(".partial-k2x9")
    Path(".partial-k2x9/out.arrow").write_bytes(b"half")
    run("import", "e.csv", "--truth", "t.csv", "--out", "imported")
    run("smooth", "imported", "--method=one_euro", "--out", "out")
    assert not list(Path().glob(".partial-*")) and len(Corpus("out")) == 2
