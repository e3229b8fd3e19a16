import numpy as np
import pytest

from tests.builders import rows_of, run, save_rows
from trackb.corpus.corpus import Corpus
from trackb.corpus.digests import seen_videos, video_digests


@pytest.fixture(scope="module")
def seen(corpus):
    """Half of the corpus's videos, and their digests."""
    opened = Corpus(corpus)
    half = sorted(set(opened.video_id))[::2]
    return half, video_digests(opened, opened.rows_of(half))


def test_a_video_is_known_whatever_is_done_to_its_corpus(corpus, seen, tmp_path):
    half, digests = seen
    rows = list({row["video_id"]: row for row in rows_of(corpus)}.values())[::-1]  # one track of each, as float64
    for row in rows:
        row |= {"video_id": f"new-{row['video_id']}", "object_id": "0", "note": "added"}
        row["timestamps_ns"] = [stamp + 10**18 for stamp in row["timestamps_ns"]]
        row["noisy_center"] = (np.array(row["noisy_center"]) + 0.1).tolist()
        row["gt_center"] = np.round(row["gt_center"], 6).tolist()
    assert seen_videos(Corpus(save_rows(rows, tmp_path)), digests) == [f"new-{video}" for video in half]


def test_digests_do_not_depend_on_shards(corpus, seen, monkeypatch):
    monkeypatch.setattr("trackb.corpus.digests.SCAN_FRAMES", 100)
    opened, (half, digests) = Corpus(corpus), seen
    assert video_digests(opened, opened.rows_of(half)) == digests
    assert seen_videos(opened, digests) == half
    assert seen_videos(opened, digests, opened.rows_of(half[:2])) == half[:2]


def test_other_videos_with_the_same_ids_first_pose_and_gaps_are_not_confused(videos, tmp_path):
    rows = videos.to_list()
    for number, row in enumerate(rows):
        row["video_id"], row["gt_center"][0], row["gt_R"][0] = str(number % 6), [0.0, 0.0, 5.0], np.eye(3).tolist()
        row["gt_center"][1], row["gt_R"][2] = [np.nan] * 3, np.zeros((3, 3)).tolist()
        row |= {name: value[:5] for name, value in row.items() if isinstance(value, list)}
    rows[0]["gt_R"][3] = None
    first, second = Corpus(save_rows(rows[:6], tmp_path / "a")), Corpus(save_rows(rows[6:], tmp_path / "b"))
    assert seen_videos(second, video_digests(first)) == []
    assert seen_videos(first, video_digests(first)) == list("12345")


def test_check_names_a_held_out_copy_of_a_training_video(videos, tmp_path, capsys):
    rows = videos.to_list()
    run("check", save_rows([*rows, rows[0] | {"video_id": "copy"}], tmp_path, ["copy", "clip12"]))
    (line,) = [line for line in capsys.readouterr().out.splitlines() if line.startswith("leak")]
    assert line.endswith(": 'copy'")
