"""No report or file is lost, and no score on a training video goes unannounced."""

import json
import shutil

import pytest
import torch

from tests.builders import refusal, rows_of, run, save_rows
from tests.evaluation.pages import summary_of
from trackb.config import ModelConfig
from trackb.corpus.corpus import Corpus
from trackb.corpus.digests import video_digests
from trackb.evaluation import report as report_module
from trackb.evaluation.contenders import load_contenders
from trackb.models.base import build_model
from trackb.models.checkpoint import bare_weights, read_checkpoint, restore_model, write_checkpoint
from trackb.models.onnx import export_onnx


@pytest.fixture(autouse=True)
def without_figures(monkeypatch):
    """They take most of a small report's time."""
    monkeypatch.setattr(report_module, "_pictures", lambda *_: [])


def evaluating(corpus, out, *options):
    return "evaluate", "--data.path", corpus, "--out", out, *options, "--baselines"


def test_a_report_is_refreshed_but_another_checkpoints_needs_overwrite(corpus, trained, tmp_path):
    mine, out = shutil.copytree(trained, tmp_path / "a" / "run"), tmp_path / "out"
    run(*evaluating(corpus, out, "--checkpoint", mine / "best.ckpt"))
    (out / "notes.txt").write_text("mine")
    checkpoint = read_checkpoint(mine)
    checkpoint["state_dict"]["model.log_calibration"] += 0.1  # the run has gone on
    write_checkpoint(checkpoint, mine / "best.ckpt")
    run(*evaluating(corpus, out, "--checkpoint", mine))

    before = (out / "metrics.json").read_bytes()
    checkpoint["state_dict"]["model.log_calibration"] += 0.1
    checkpoint["run"]["id"] = "another run of the same name"
    write_checkpoint(checkpoint, tmp_path / "b" / "run" / "best.ckpt")
    for other in ("shipped", tmp_path / "b" / "run" / "best.ckpt"):
        assert "--overwrite" in refusal(*evaluating(corpus, out, "--checkpoint", other))
    assert (out / "metrics.json").read_bytes() == before
    run(*evaluating(corpus, out, "--overwrite=true"))
    assert summary_of(out)["about"]["model"]["label"] == "shipped" and (out / "notes.txt").read_text() == "mine"


def test_the_report_of_an_onnx_file_is_refreshed(corpus, tmp_path):
    export_onnx(build_model(ModelConfig("reference", width=8, layers=1, heads=2), "noisy"), tmp_path / "m.onnx")
    run(*evaluating(corpus, tmp_path / "out", "--checkpoint", tmp_path / "m.onnx"))
    first = summary_of(tmp_path / "out")["about"]
    run(*evaluating(corpus, tmp_path / "out", "--checkpoint", tmp_path / "m.onnx"))
    assert summary_of(tmp_path / "out")["about"] == first


@pytest.mark.parametrize("released", [False, True])
def test_another_estimators_corpus_of_the_same_name_needs_overwrite(corpus, trained, tmp_path, released):
    out = tmp_path / "out"
    run(*evaluating(corpus, out))
    if released:  # as trackb 0.1 wrote it
        summary = summary_of(out)
        del summary["corpus_digest"], summary["about"]["model"]["weights"], summary["about"]["model"]["run_id"]
        (out / "metrics.json").write_text(json.dumps(summary))
        (out / ".trackb.json").unlink()
        assert "--overwrite" in refusal(*evaluating(corpus, out, "--checkpoint", trained))
    rows = [row | {"noisy_center": row["gt_center"]} for row in rows_of(corpus)]
    other = save_rows(rows, tmp_path / corpus.name, Corpus(corpus).split().validation)
    assert "--overwrite" in refusal(*evaluating(other, out))
    run(*evaluating(corpus, out))
    assert "corpus_digest" in summary_of(out)


def test_neither_command_replaces_an_input_or_a_foreign_file(corpus, tmp_path):
    (tmp_path / "summary.md").write_text("mine")
    assert "not known to have written" in refusal(*evaluating(corpus, tmp_path, "--overwrite=true"))
    text = "time_s,x,y,z,yaw\n" + "".join(f"{n / 10},{n / 50},0,3,0\n" for n in range(9))
    (track := tmp_path / "b.csv").write_text(text)
    assert "the input" in refusal("view", track, "--out", track, "--overwrite")
    assert "not known to have written" in refusal("view", track, "--out", tmp_path / "summary.md", "--overwrite")
    assert track.read_text() == text and (tmp_path / "summary.md").read_text() == "mine"
    run("view", track, "--out", tmp_path / "b.html")
    assert "--overwrite" in refusal("view", track, "--out", tmp_path / "b.html")
    run("view", track, "--out", tmp_path / "b.html", "--overwrite")


def test_a_report_on_training_videos_says_so_first_and_claims_nothing(corpus, tmp_path, capsys):
    model, original = restore_model(read_checkpoint("shipped")), Corpus(corpus)
    model.trained_on = video_digests(original, original.rows_of(["indoor-0-000001", "indoor-0-000002"]))
    write_checkpoint(bare_weights(model), tmp_path / "exported.pt")
    renamed = save_rows([row | {"video_id": f"v{row['video_id']}"} for row in rows_of(corpus)[1:]], tmp_path / "c")
    run(*evaluating(renamed, tmp_path / "out", "--data.videos=all", "--checkpoint", tmp_path / "exported.pt"))
    printed, summary = capsys.readouterr().out, summary_of(tmp_path / "out")
    assert printed.startswith("Trained on: exported has trained on 2 of these 12 videos")
    markdown, page = ((tmp_path / "out" / name).read_text() for name in ("summary.md", "report.html"))
    assert markdown.split("\n\n")[1].startswith("Trained on") and page.index("Trained on") < page.index("frames of")
    assert not any(claim in text for claim in ("more than chance", "better than") for text in (printed, markdown, page))
    assert {x["verdict"] for rival in summary["versus"]["model"].values() for x in rival.values()} == {None}
    latex = (tmp_path / "out" / "table.tex").read_text()
    assert "exported (trained on)" in latex and "textbf" not in latex

    run(
        "view",
        corpus,
        "--video=indoor-0-000001",
        "--checkpoint",
        tmp_path / "exported.pt",
        "--out",
        tmp_path / "v.html",
    )
    assert "has trained on this video" in (tmp_path / "v.html").read_text()


def test_a_format_1_checkpoint_is_judged_by_what_it_stored(corpus, tmp_path):
    original, edited = Corpus(corpus), Corpus(save_rows(rows_of(corpus)[1:], tmp_path / "edited"))
    videos, held_out = set(original.video_id), original.split().validation
    parent = read_checkpoint("tests/fixtures/version1.ckpt")
    del parent["trained_on"]
    parent["run"] |= {"corpus": original.identity, "validation_videos": held_out}

    def warning(stored_path, on, videos=videos, name="parent.ckpt"):
        parent["run"]["config"]["data"]["path"] = str(stored_path)
        torch.save(parent, tmp_path / "parent.ckpt")
        return load_contenders([str(tmp_path / name)], True)[0].warning(on, videos)[1]

    assert "has trained on 10 of these 12" in warning(tmp_path / "gone", original)
    assert "has trained on 10 of these 12" in warning(corpus, edited)
    run("export", "--checkpoint", tmp_path / "parent.ckpt", "--out", tmp_path / "exported.pt")
    assert "has trained on 10 of these 12" in warning(tmp_path / "gone", edited, name="exported.pt")
    assert "may have trained on 10 of these 12" in warning(tmp_path / "gone", edited)
    assert not warning(tmp_path / "gone", edited, held_out)
    config = parent["run"]["config"] | {"init_from": str(tmp_path / "parent.ckpt")}
    child = {"id": "child", "config": config, "corpus": "elsewhere", "validation_videos": ["x"]}
    torch.save(parent | {"run": child}, tmp_path / "child.ckpt")
    assert "child has trained on 10 of these 12" in warning(corpus, edited, name="child.ckpt")


def test_a_real_run_is_known_to_have_seen_its_training_videos_and_no_others(corpus, trained):
    (contender,), original = load_contenders([str(trained / "last.ckpt")], True), Corpus(corpus)
    split = original.split()
    assert contender.warning(original, split.validation) == (0, "")
    assert contender.warning(original, split.training)[0] == len(split.training)
