import json

import datasets
import pytest

from tests.builders import refusal, rows_of, run
from trackb import InputError
from trackb.corpus.corpus import Corpus


def clips(first, last):
    return [f"clip{number:02}" for number in range(first, last + 1)]


def listing(folder, ids):
    (folder / "val_video_ids.json").write_text(json.dumps({"val_video_ids": ids}))
    return folder


def saved(data, folder):
    data.save_to_disk(str(folder))
    return folder


def in_thirds(videos, names):
    return datasets.DatasetDict({name: videos.select(range(4 * i, 4 * i + 4)) for i, name in enumerate(names)})


def sides(path):
    split = Corpus(path).split()
    return split.training, split.validation, split.test


def test_a_seeded_split_covers_the_videos_whatever_their_order(videos, tmp_path):
    split = Corpus(saved(videos, tmp_path / "a")).split(0.25, seed=3)
    assert split == Corpus(saved(videos.shuffle(0), tmp_path / "b")).split(0.25, seed=3)
    assert len(split.validation) == 3 and sorted(split.training + split.validation) == clips(1, 12)
    assert not split.stored and "0.25" in split.origin and "seed 3" in split.origin


@pytest.mark.parametrize("names", ["train validation test", "train eval ood", "Train_v2 test train_heldout"])
@pytest.mark.parametrize("container", ["saved", "shards"])
def test_only_the_split_named_for_training_is_trained_on(videos, tmp_path, names, container):
    parts = in_thirds(videos, names.split())
    if container == "saved":
        saved(parts, tmp_path)
    for name in parts if container == "shards" else ():
        parts[name].to_parquet(tmp_path / "data" / f"{name}-00000-of-00001.parquet")
    assert sides(tmp_path) == (clips(1, 4), clips(5, 8), clips(9, 12))


@pytest.mark.parametrize("name", ["{}.parquet", "{}/0.parquet", "{}/part-00000-of-00001.parquet"])
def test_parquet_files_beside_those_for_training_are_held_out(videos, tmp_path, name):
    for split, part in in_thirds(videos, ["train", "eval", "night"]).items():
        if split != "night" or "part" not in name:
            part.to_parquet(tmp_path / name.format(split))
    assert sides(tmp_path)[:2] == (clips(1, 4), clips(5, 8))


def test_splits_with_none_for_training_are_not_trained_on(videos, tmp_path):
    path = saved(in_thirds(videos, ["day", "night"]), tmp_path / "c")
    assert "named train" in Corpus(path).split().origin
    assert "no training frame" in refusal("train", "--config=both", f"--data.path={path}", f"--run_dir={tmp_path}/r")


@pytest.mark.parametrize("names", ["train validation test", "train night ood"])
def test_smoothing_keeps_held_out_splits_held_out(videos, tmp_path, names):
    given = saved(in_thirds(videos, names.split()), tmp_path / "c")
    run("smooth", given, "--method=one_euro", "--out", tmp_path / "once")
    run("smooth", tmp_path / "once", "--method=one_euro", "--out", tmp_path / "twice")
    assert sides(tmp_path / "twice") == sides(given)
    assert set(sides(given)[0]) <= set(clips(1, 4))
    assert [row["video_id"] for row in rows_of(tmp_path / "twice")] == clips(1, 12)
    listed = json.loads((tmp_path / "twice/val_video_ids.json").read_text())["val_video_ids"]
    assert listed == (clips(5, 8) if "validation" in names else [])


def test_a_list_of_validation_videos_does_not_free_the_other_splits(videos, tmp_path):
    path = listing(saved(in_thirds(videos, ["train", "validation", "test"]), tmp_path), ["clip01"])
    assert sides(path) == (clips(2, 4), ["clip01"], clips(5, 12))


@pytest.mark.parametrize("typed", ["Clip02", " clip02", "clip 02", "clip2", "clip_002"])
def test_a_near_miss_is_refused(videos, tmp_path, typed, capsys):
    path = listing(saved(videos, tmp_path / "c"), ["clip01", typed])
    message = refusal("train", "--config=both", f"--data.path={path}", f"--run_dir={tmp_path / 'run'}")
    assert repr(typed) in message and "'clip02'" in message
    with pytest.raises(SystemExit):
        run("check", path)
    assert repr(typed) in capsys.readouterr().out


def test_numbers_are_near_misses_of_padded_ids_and_not_of_other_numbers(videos, tmp_path):
    ids = ["0001", "0002", "1-11", "0100"]
    path = saved(videos.select(range(4)).remove_columns("video_id").add_column("video_id", ids), tmp_path)
    assert Corpus(listing(path, ["0001", "11-1", "111", "10"])).split().unmatched == ["10", "11-1", "111"]
    with pytest.raises(InputError, match="'0002'"):
        Corpus(listing(path, ["0001", 2.0])).split()


def test_a_subset_keeps_the_full_list_and_is_told_what_matches_nothing(videos, tmp_path, capsys):
    path = listing(saved(videos.select(range(6)), tmp_path / "c"), ["clip06", "clip11", "clpi03"])
    assert sides(path) == (clips(1, 5), ["clip06"], [])
    run("check", path)
    printed = capsys.readouterr().out
    assert "'clip11', 'clpi03'" in printed and str(path / "val_video_ids.json") in printed


@pytest.mark.parametrize(
    ("ids", "cause"), [(["nobody"], "matches no"), ([], "lists no video"), (clips(1, 12), "no training frame")]
)
def test_a_list_that_leaves_one_side_empty_is_refused(videos, tmp_path, ids, cause):
    path = listing(saved(videos, tmp_path / "c"), ids)
    assert cause in refusal("train", "--config=both", f"--data.path={path}", f"--run_dir={tmp_path / 'run'}")


@pytest.mark.parametrize("given", [".", "data", "data/train-00000-of-00001.parquet"])
def test_the_list_at_a_repositorys_root_is_found(videos, tmp_path, given, monkeypatch):
    videos.to_parquet(tmp_path / "data/train-00000-of-00001.parquet")
    listing(tmp_path, ["clip03"])
    assert sides(tmp_path / given)[1] == ["clip03"]
    monkeypatch.chdir(tmp_path / "data")
    assert sides(".")[1] == ["clip03"]


def test_the_list_of_another_corpus_or_of_a_run_is_not_taken(videos, tmp_path):
    path = saved(videos, tmp_path / "c")
    listing(tmp_path, ["elsewhere"])
    assert not Corpus(path).split().stored
    for name in ("run_id", ".lock"):
        (listing(tmp_path, ["clip03"]) / name).touch()
    assert not Corpus(path).split().stored


def test_a_fraction_that_is_not_used_is_named(videos, tmp_path):
    corpus = Corpus(listing(saved(videos, tmp_path), ["clip03"]))
    assert corpus.split(0.5).validation == ["clip03"]
    assert "val_fraction 0.5 is not used" in corpus.split(0.5).origin
    assert "val_fraction" not in corpus.split().origin
