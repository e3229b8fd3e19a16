import json

import datasets
import pytest

from tests.builders import rows_of, run
from trackb import InputError
from trackb.corpus.corpus import Corpus

CARD = """---
configs:
- config_name: small
  data_files:
  - {split: train, path: data/a-*}
  - {split: test, path: data/b-*}
- config_name: large
  data_files: data/c-*
---
# Boxes
"""


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A stand-in for the Hub, whose repositories are the folders owner/name@revision of `tmp_path`."""

    def download(name, repo_type, revision):
        assert repo_type == "dataset"
        return (tmp_path / f"{name}@{revision or 'main'}").resolve(strict=True)

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    return tmp_path


@pytest.mark.parametrize("list_in", [".", "track_b_hf_dataset"])
def test_a_nested_corpus_is_found_with_its_split(videos, hub, list_in):
    root = hub / "lab/boxes@main"
    videos.save_to_disk(str(root / "track_b_hf_dataset"))
    videos.select_columns("caption").to_parquet(root / "captions.parquet")
    (root / list_in / "val_video_ids.json").write_text(json.dumps({"val_video_ids": ["clip04"]}))
    for source in (root, root / "track_b_hf_dataset", "lab/boxes", "lab/boxes/track_b_hf_dataset"):
        assert (len(Corpus(source)), Corpus(source).split().validation) == (12, ["clip04"])
    run("smooth", root, "--method=one_euro", "--out", hub / "out")
    assert len(rows_of(hub / "out")) == 12


def test_a_corpus_saved_in_shards_or_with_an_empty_split_opens_and_a_cut_one_is_named(videos, tmp_path):
    parts = datasets.DatasetDict(train=videos, test=videos.select([]))
    parts.save_to_disk(str(tmp_path), num_shards={"train": 3})
    assert Corpus(tmp_path).video_id == list(videos["video_id"])
    shard = next(tmp_path.glob("train/*.arrow"))
    shard.write_bytes(shard.read_bytes()[:-1000])
    with pytest.raises(InputError, match="Cannot read"):
        Corpus(tmp_path)


@pytest.mark.parametrize("revision", ["v1.0", "0123abcd", "refs/pr/2"])
def test_a_revision_is_pinned(videos, hub, revision):
    videos.save_to_disk(str(hub / "lab/boxes@main"))
    videos.select(range(3)).save_to_disk(str(hub / f"lab/boxes@{revision}/inner"))
    sources = ["lab/boxes", f"lab/boxes@{revision}", f"hf://datasets/lab/boxes@{revision}/inner"]
    assert [len(Corpus(source)) for source in sources] == [12, 3, 3]
    with pytest.raises(InputError, match="lab/boxes@v9 is not on disk"):
        Corpus("lab/boxes@v9")


@pytest.mark.parametrize("layout", ["saved", "folders", "card"])
def test_several_configs_are_refused_until_one_is_chosen(videos, hub, layout):
    root, small, large = hub / "lab/boxes@main", videos.select(range(4)), videos.select(range(4, 12))
    if layout == "card":
        for name, part in (("a", small.select([0, 1, 2])), ("b", small.select([3])), ("c", large)):
            part.to_parquet(root / f"data/{name}-0.parquet")
        (root / "README.md").write_text(CARD)
    for name, part in {"small": small, "large": large}.items():
        if layout == "saved":
            part.save_to_disk(str(root / name))
        elif layout == "folders":
            part.to_parquet(root / name / "train-00000-of-00001.parquet")
    for source in (root, "lab/boxes", *[root / "data"] * (layout == "card")):
        with pytest.raises(InputError, match=r"several.*(small, large|large, small)"):
            Corpus(source)
        assert [len(Corpus(f"{source}/{name}")) for name in ("small", "large")] == [4, 8]
    if layout == "card":
        assert Corpus("lab/boxes/small").split().validation == ["clip04"]


def test_parquet_files_in_folders_that_name_no_split_are_one_corpus(videos, tmp_path):
    for day in range(3):
        videos.shard(3, day).to_parquet(tmp_path / f"day={day}/part.parquet")
    assert len(Corpus(tmp_path)) == 12


def test_a_missing_local_path_is_not_sought_on_the_hub(videos, hub):
    videos.save_to_disk(str(hub / "corpora/typo@main"))
    (hub / "elsewhere/corpora").mkdir()
    for source, cause in (("corpora/typo", "does not exist"), ("corpora", "holds no corpus")):
        with pytest.raises(InputError, match=cause):
            Corpus(source)
