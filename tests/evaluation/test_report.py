import csv
import json
import re
from html.parser import HTMLParser

import numpy as np
import pytest
import torch
from scipy.stats import bootstrap

from tests.builders import refusal, rows_of, run, save_rows
from trackb.evaluation.statistics import paired_interval, verdict
from trackb.evaluation.tables import Table

AWKWARD = '=1+1 </script><blink>"$\\frac{a}_%&</blink>'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = [], [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text.append(data)


@pytest.fixture(scope="module")
def report(corpus, trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    rows = [row | {"category": AWKWARD, "caption": AWKWARD} for row in rows_of(corpus)]
    path = save_rows(rows, folder / "c", sorted({row["video_id"] for row in rows})[:6])
    run("evaluate", "--checkpoint", trained / "best.ckpt", "shipped", "--data.path", path, "--out", folder / "out")
    return folder / "out"


def test_the_report_has_every_file_and_method(report):
    names = {"report.html", "metrics.json", "tracks.csv", "summary.md", "table.tex", "figures"}
    assert {path.name for path in report.iterdir()} == names and len(list(report.glob("figures/*.pdf"))) == 4
    summary = json.loads((report / "metrics.json").read_text(), parse_constant=pytest.fail)
    assert summary["format_version"] == 1
    assert list(summary["methods"]) == ["noisy", "kalman", "rts", "one_euro", "ukf", "model", "model_2"]
    assert summary["about"]["ukf"]["causal"] and summary["about"]["rts"]["tuned"]
    assert any("may have trained on" in note for note in summary["notes"])


def test_groups_and_tracks_add_up_to_the_whole(report):
    summary = json.loads((report / "metrics.json").read_text())
    parts = [
        [(x["frames"], x["methods"]["model"]["E_pose"]) for x in groups.values()]
        for groups in summary["breakdowns"].values()
    ]
    rows = csv.DictReader((report / "tracks.csv").read_text().splitlines())
    parts.append([(int(row["frames"]), float(row["E_pose"] or 0)) for row in rows if row["method"] == "model"])
    for frames, means in (zip(*part) for part in parts):
        assert sum(frames) == summary["frames"]
        assert np.average(means, weights=frames) == pytest.approx(summary["methods"]["model"]["E_pose"])


def test_users_text_stays_text_and_the_page_needs_no_network(report):
    page = Page(report / "report.html")
    assert "blink" not in page.tags and AWKWARD in page.text
    assert all(link.startswith("data:") for link in page.links)
    assert {row["caption"] for row in csv.DictReader((report / "tracks.csv").read_text().splitlines())} == {
        f"'{AWKWARD}"
    }
    table = Table("t", ["a"], [[AWKWARD + "|"]])
    assert r"\$\textbackslash{}frac\{a\}\_\%\&" in table.latex()
    assert "<" not in table.markdown() and table.markdown().endswith(r"\| |")


def test_a_report_does_not_replace_other_files(corpus, tmp_path):
    (tmp_path / "summary.md").write_text("mine")
    assert "not from a report" in refusal("evaluate", "--data.path", corpus, "--out", tmp_path)


def test_intervals_resample_videos_as_scipy_does():
    rng = np.random.default_rng(0)
    video = np.repeat(np.arange(30), rng.integers(5, 60, 30))
    difference = rng.normal(size=30)[video] + rng.normal(size=len(video))
    data = np.bincount(video, difference), np.bincount(video)
    expected = bootstrap(data, lambda a, b, axis: a.sum(axis) / b.sum(axis), paired=True, method="percentile", rng=rng)
    np.testing.assert_allclose(
        paired_interval(torch.tensor(difference), torch.tensor(video)), expected.confidence_interval, atol=0.03
    )


@pytest.mark.parametrize(
    ("pose", "box", "videos", "words"),
    [
        (
            -0.5,
            -0.2,
            9,
            "beats the Kalman box: E_pose is 50% lower and E_pose24 is 20% lower. That is more than chance",
        ),
        (-0.5, -0.01, 9, "only in naming the axes"),
        (-0.05, -0.05, 9, "could be chance"),
        (0.2, 0.2, 9, "does not beat"),
        (-0.5, -0.2, 2, "chance cannot be ruled out"),
    ],
)
def test_the_verdict_is_plain(pose, box, videos, words):
    versus = {key: {"difference": x, "high": x + 0.1} for key, x in (("E_pose", pose), ("E_pose24", box))}
    summary = {"about": {"model": {"label": "model"}}, "versus": {"model": {"kalman": versus}}, "videos": videos}
    assert words in verdict(summary | {"symmetric": True, "methods": {"kalman": {"E_pose": 1, "E_pose24": 1}}}, "model")


def test_a_corpus_at_the_sensors_limit_shows_its_floor(tmp_path):
    run("simulate", "ranged", "--videos=16", "--out", tmp_path / "c")
    run("evaluate", "--data.path", tmp_path / "c", "--data.videos=all", "--out", tmp_path / "out", "--baselines", "rts")
    summary = json.loads((tmp_path / "out" / "metrics.json").read_text())
    assert 0.9 < summary["floor"]["rts"]["center_ratio"] < summary["floor"]["noisy"]["center_ratio"]
    assert summary["about"]["rts"]["label"] == "rts (untuned)"
    assert (tmp_path / "out" / "figures" / "floor.png").exists()


def test_a_still_object_stands_still_in_the_world_view(corpus, tmp_path):
    travel = {}
    for frame in ("camera", "world"):
        run("view", corpus, "--video", "indoor-0-000001", "--frame", frame, "--out", tmp_path / f"{frame}.html")
        figure = json.loads(re.search(r'application/json">(.*?)</script>', (tmp_path / f"{frame}.html").read_text())[1])
        assert [trace["name"] for trace in figure["data"][:4]] == ["noisy", "kalman", "truth", "model"]
        travel[frame] = np.ptp([step["data"][2]["x"][0] for step in figure["frames"]])
    assert travel["world"] < 0.3 * travel["camera"]
    assert "videos include" in refusal("view", corpus, "--video", "nothing", "--out", tmp_path / "x.html")
