import csv
import shlex

import numpy as np
import pytest

from tests.builders import rows_of, run, save_rows
from tests.evaluation.pages import AWKWARD, data_of, summary_of, unpack
from trackb.corpus.corpus import Corpus
from trackb.evaluation import tables, terms
from trackb.evaluation.contenders import run_names
from trackb.evaluation.methods import evaluate
from trackb.filters.baselines import tuning_sample
from trackb.filters.prior import tuned_prior
from trackb.metrics import ALL_METRICS
from trackb.models.checkpoint import bare_weights, read_checkpoint, restore_model, write_checkpoint


def test_the_report_has_every_file_method_and_measure(report):
    names = {"report.html", "metrics.json", "tracks.csv", "summary.md", "table.tex", "figures"}
    assert {path.name for path in report.glob("[!.]*")} == names and len(list(report.glob("figures/*.pdf"))) == 4
    summary, keys = summary_of(report), {kind.key for kind in ALL_METRICS}
    assert summary["format_version"] == 1 and "val_video_ids.json" in summary["split"] and not summary["warnings"]
    assert list(summary["methods"]) == ["noisy", "kalman", "rts", "one_euro", "ukf", "model", "model_2"]
    assert set(summary["methods"]["model"]) == keys <= set(terms.TERMS)
    assert keys == set(tables.MAIN).union(*tables.FURTHER.values())
    assert summary["about"]["ukf"]["causal"] and summary["about"]["rts"]["tuned"]
    assert [summary["about"][key]["label"] for key in ("model", "model_2")] == ["my $\\run$ <b>", "shipped"]


def test_checkpoints_are_compared_with_each_other_and_with_the_input(report):
    versus = summary_of(report)["versus"]
    assert list(versus["model"]) == ["model_2", "kalman", "rts", "noisy"]
    forth, back = versus["model"]["model_2"]["E_pose"], versus["model_2"]["model"]["E_pose"]
    assert (forth["low"], forth["high"]) == pytest.approx((-back["high"], -back["low"]))
    assert forth["low"] < forth["difference"] < forth["high"]
    assert "the noisy input" in (report / "summary.md").read_text()


def test_groups_tracks_and_curves_add_up_to_the_whole(report):
    summary = summary_of(report)
    parts = [
        [(x["frames"], x["methods"]["model"]["E_pose"]) for x in groups.values()]
        for groups in summary["breakdowns"].values()
    ]
    rows = csv.DictReader((report / "tracks.csv").read_text().splitlines())
    parts.append([(int(row["frames"]), float(row["E_pose"] or 0)) for row in rows if row["method"] == "model"])
    for frames, means in (zip(*part) for part in parts):
        assert sum(frames) == summary["frames"]
        assert np.average(means, weights=frames) == pytest.approx(summary["methods"]["model"]["E_pose"])
    data = data_of(report / "report.html")
    tracks = [unpack(data, row["packed"]) for row in data["listing"]["rows"]]
    for method, figures in summary["methods"].items():
        for quantity, key in (("distance", "E_t"), ("IoU", "IoU")):
            drawn = np.concatenate([x[method][quantity][x[""]["unscored"] == 0] for x in tracks])
            assert drawn.mean() == pytest.approx(figures[key], rel=1e-5)


def test_the_command_for_a_track_shows_the_same_boxes(report, tmp_path):
    data = data_of(report / "report.html")
    row = data["listing"]["rows"][1]
    run(*shlex.split(f"{data['listing']['command']} {row['options']}")[1:], "--out", tmp_path / "track.html")
    view = data_of(tmp_path / "track.html")
    for source in ("truth", "kalman", "rts", "model", "model_2"):
        ours, theirs = unpack(data, row["packed"])[source], unpack(view, view["packed"])[source]
        np.testing.assert_allclose(ours["z"], theirs["z"], atol=2e-3)
    assert [source["label"] for source in view["sources"]][-2:] == ["my $\\run$ <b>", "shipped"]


def test_users_text_stays_text_in_csv_latex_and_markdown(report):
    captions = {row["caption"] for row in csv.DictReader((report / "tracks.csv").read_text().splitlines())}
    assert captions == {f"'{AWKWARD}"}
    table = tables.Table("t", ["a"], [[AWKWARD + "|"]])
    assert r"\$\textbackslash{}frac\{a\}\_\%\&" in table.latex()
    assert "<" not in table.markdown() and table.markdown().endswith(r"\| |")


def test_a_wide_table_is_split_with_its_bold_cells():
    table = tables.Table("t", [*map(str, range(14))], [[*"abcdefghijklmn"]], frozenset({(0, 2), (0, 12)}))
    first, second = table.parts()
    assert first.rows[0] + second.rows[0][1:] == table.rows[0] and second.rows[0][0] == "a"
    assert [x.rows[0][column] for x in (first, second) for _, column in x.best if column < len(x.header)] == ["c", "m"]


def test_checkpoints_go_by_their_runs_names_as_far_as_those_tell_them_apart():
    assert run_names(["a/best.ckpt", "b/last.ckpt", "w.pt", "shipped"]) == ["a", "b/last", "w", "shipped"]
    assert run_names(["x/a/best.ckpt", "y/a/best.ckpt"]) == ["x/a/best.ckpt", "y/a/best.ckpt"]
    assert run_names(["kalman/best.ckpt", "shipped", "shipped"]) == ["kalman/best.ckpt", "shipped", "shipped (3)"]


def test_a_page_keeps_to_its_size(corpus, cramped_report):
    table, tracks = data_of(cramped_report / "report.html")["listing"], summary_of(cramped_report)["tracks"]
    assert 3 <= sum("packed" in row for row in table["rows"]) < len(table["rows"]) < tracks
    assert "tracks.csv has all" in table["remark"] and table["command"] == f"trackb view {corpus}"
    assert (cramped_report / "report.html").stat().st_size < 100_000 + 150_000  # and tables, scripts and plots


def test_a_corpus_at_the_sensors_limit_shows_its_floor(tmp_path):
    run("simulate", "ranged", "--videos=16", "--out", tmp_path / "c")
    run("evaluate", "--data.path", tmp_path / "c", "--data.videos=all", "--out", tmp_path / "out", "--baselines", "rts")
    summary = summary_of(tmp_path / "out")
    assert 0.9 < summary["floor"]["rts"]["center_ratio"] < summary["floor"]["noisy"]["center_ratio"]
    assert not summary["about"]["rts"]["tuned"] and "Every video" in summary["split"]
    assert (tmp_path / "out" / "figures" / "floor.png").exists()


def test_a_checkpoint_trained_on_rts_is_scored_with_it_whatever_the_kalman_box(corpus, tmp_path):
    model = restore_model(read_checkpoint("shipped"))
    model.rts = tuned_prior(tuning_sample(Corpus(corpus), np.arange(5)), symmetric=True)
    write_checkpoint(bare_weights(model), tmp_path / "on-rts.pt")
    stored, other = (
        evaluate(Corpus(corpus), [str(tmp_path / "on-rts.pt"), "shipped"], rts_as_kalman=x) for x in (0, 1)
    )
    for key, same in (("model", True), ("model_2", False)):
        assert (stored.methods[key].values["E_t"] == other.methods[key].values["E_t"]).all() == same
    assert "The prior of on-rts is the rts that it was trained with." in stored.notes


def test_on_a_map_range_is_from_the_camera_and_rts_can_be_the_kalman_box(corpus, tmp_path):
    rows, held_out, expected = rows_of(corpus), ["indoor-0-000000", "indoor-0-000001"], []
    for row in rows:
        T = np.array(row["extrinsics_cam_to_world"])
        T[:, :3, 3] += [2500, 0, -900]
        if row["video_id"] in held_out:
            keys = np.flatnonzero(row["measured_mask"])
            noisy, truth = (np.array(row[f"{x}_center"])[keys[0] : keys[-1] + 1] for x in ("noisy", "gt"))
            expected += list(np.linalg.norm(noisy - truth, axis=1) / np.linalg.norm(truth, axis=1))
        row["extrinsics_cam_to_world"] = T.tolist()
        for source in ("noisy", "kalman", "gt"):
            row[f"{source}_R"] = (T[:, :3, :3] @ np.array(row[f"{source}_R"])).tolist()
            center = np.einsum("tij,tj->ti", T[:, :3, :3], row[f"{source}_center"]) + T[:, :3, 3]
            row[f"{source}_center"] = center.tolist()
    path = save_rows(rows, tmp_path / "map", held_out)
    run("evaluate", "--data.path", path, "--data.kalman=rts", "--out", tmp_path / "out", "--baselines", "rts")
    summary = summary_of(tmp_path / "out")
    assert summary["methods"]["noisy"]["E_t_rel"] == pytest.approx(np.mean(expected), rel=1e-3)
    assert "from the camera's poses" in summary["range"] and summary["range"] in summary["notes"]
    assert summary["methods"]["kalman"] == summary["methods"]["rts"]
