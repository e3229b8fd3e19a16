"""The pages in headless Chromium, from local files and with the network off."""

import re
import shutil
import subprocess

import numpy as np
import pytest

from tests.builders import run
from tests.evaluation.pages import AWKWARD, data_of, summary_of, unpack

DESKTOP, PHONE, PAPER = ({"width": width, "height": 900} for width in (1300, 400, 703))  # A4 less its margins
# Whatever reaches past the window's edge, or past its own box.
CUT_OFF = """() => [...document.querySelectorAll("body, table, td, th, .key, .chart, .scene, button, code")]
  .filter(x => x.checkVisibility())
  .filter(x => x.getBoundingClientRect().right > innerWidth + 1
    || x.matches("td, th") && x.scrollWidth > x.clientWidth + 1)
  .map(x => x.outerHTML.slice(0, 80))"""


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    with api.sync_playwright() as playwright:
        found = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
        if not (path := found or shutil.which(playwright.chromium.executable_path)):
            pytest.skip("Chromium is not installed")
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def open_page(browser):
    """Opens a file. The test fails if the page logs an error or asks for anything else."""
    context, faults = browser.new_context(offline=True, viewport=DESKTOP), []

    def opened(path):
        page = context.new_page()
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: request.url == path.as_uri() or faults.append(request.url))
        page.goto(path.as_uri())
        return page

    yield opened
    context.close()
    assert not faults


def frame_of(page):
    return int(re.search(r"frame (\d+) of", page.inner_text(".now"))[1])


def outline(page, source="truth"):
    return page.get_attribute(f".scene .box[data-source={source}]", "d")


def test_tracks_can_be_sorted_searched_and_chosen(report, open_page):
    page, data = open_page(report / "report.html"), data_of(report / "report.html")
    rows = data["listing"]["rows"]
    page.click("#listing th:has-text('scored frames')")
    counts = page.locator("#listing td[data-label='scored frames']").all_inner_texts()
    assert [*map(int, counts)] == sorted((row["frames"] for row in rows), reverse=True)[:10]

    row = next(row for row in rows if unpack(data, row["packed"])[""]["unscored"][0])
    page.fill("[type=search]", f"BLINK {row['object']}")
    page.click(f"#listing td:text-is('{row['object']}')")
    assert row["object"] in page.inner_text("#chosen h3") and "unscored" in page.inner_text(".now")
    plot = "[data-quantity=distance].chart"
    for mark in (".unscored", ".keyframes", ".dots", "[data-source=rts]", ".bound[data-source=model]"):
        assert page.get_attribute(f"{plot} path{mark}", "d").startswith("M")
    assert not page.locator(f"{plot} [data-source=ukf]").count()
    page.check(".legend [value=ukf]")
    assert page.locator(f"{plot} [data-source=ukf]").count() and outline(page, "ukf")

    assert AWKWARD in page.inner_text(".caption") and not page.locator("blink, td b, label b").count()
    assert not re.search(r"https?://(?!www.w3.org/2000/svg)", (report / "report.html").read_text())


def test_one_cursor_follows_the_slider_the_plots_the_keys_and_playback(report, open_page):
    page, data = open_page(report / "report.html"), data_of(report / "report.html")
    page.click("[data-example=worst]")
    track = unpack(data, data["listing"]["rows"][data["listing"]["examples"]["worst"]]["packed"])
    before = outline(page), page.get_attribute(".cursor", "x1")
    page.fill(".slider", "5")
    cursors = page.eval_on_selector_all(".cursor", "all => all.map(x => x.getAttribute('x1'))")
    assert len(cursors) == 12 and len(set(cursors)) == 1 and cursors[0] != before[1] and outline(page) != before[0]
    shown = page.inner_text(".legend [data-source=model][data-quantity=distance]")
    assert float(shown) == pytest.approx(track["model"]["distance"][5], abs=1e-3)
    for key, frame in (("ArrowRight", 7), ("ArrowLeft", 6), ("End", len(track["model"]["x"])), ("Home", 1)):
        page.keyboard.press(key)
        assert frame_of(page) == frame
    page.click(".plots .frame")
    seconds = track[""]["seconds"]
    assert abs(frame_of(page) - 1 - np.abs(seconds - seconds[-1] / 2).argmin()) <= 1
    whole = page.get_attribute(".plots [data-source=model]", "d")
    page.keyboard.press("+")
    assert page.get_attribute(".plots [data-source=model]", "d").count("L") < whole.count("L")

    page.keyboard.press(" ")
    start, axes = frame_of(page), page.get_attribute(".scene .axis", "d")
    page.drag_and_drop(".scene", ".scene", target_position={"x": 30, "y": 30})
    page.wait_for_function(f"viewer.frame + 1 != {start}")
    assert page.inner_text(".play") == "Pause" and page.get_attribute(".scene .axis", "d") != axes


def test_nothing_is_cut_off_in_a_narrow_window_or_on_paper(report, open_page, tmp_path):
    page = open_page(report / "report.html")
    for size, media in ((DESKTOP, "screen"), (PHONE, "screen"), (PAPER, "print")):
        page.set_viewport_size(size)
        page.emulate_media(media=media)
        assert page.evaluate(CUT_OFF) == []
        assert page.locator(".scene .box[data-source=model]").bounding_box()["height"] > 10
    terms = page.locator("dt").all_inner_texts()
    for term in (
        "E_pose24 (ratio + rad).",
        "wobble_deg (°/frame).",
        "accel_mm (mm/frame²).",
        "coverage_center (share).",
    ):
        assert terms.count(term) == 1

    assert page.pdf(path=tmp_path / "report.pdf", format="A4").startswith(b"%PDF")
    if shutil.which("pdftotext"):
        text = subprocess.run(["pdftotext", tmp_path / "report.pdf", "-"], capture_output=True, text=True).stdout
        last_cell = summary_of(report)["breakdowns"]["frame kind"]["filled"]["methods"]["model_2"]["E_pose24"]
        assert f"{last_cell:.3f}" in text and "grid:" in text


def test_a_track_that_the_page_has_no_room_for_gives_its_command(cramped_report, open_page):
    page, table = open_page(cramped_report / "report.html"), data_of(cramped_report / "report.html")["listing"]
    assert page.is_visible(".scene")
    row = next(row for row in table["rows"] if "packed" not in row)
    page.fill("[type=search]", row["object"])
    page.press(f"#listing tr:has(td:text-is('{row['object']}'))", "Enter")
    assert page.is_visible(".absent") and not page.is_visible(".scene")
    assert page.inner_text("code") == f"{table['command']} --video={row['video']} --object={row['object']}"


@pytest.mark.parametrize(("up", "frames"), [("z", 200), ("y", 1)])
def test_a_view_stands_on_its_up_axis(up, frames, open_page, tmp_path):
    rows = (f"{n / 10},{n / 100},1,6,0.2,0.2,2,0\n" for n in range(frames))
    (tmp_path / "pole.csv").write_text("time_s,x,y,z,length,width,height,yaw\n" + "".join(rows))
    run("view", tmp_path / "pole.csv", "--up", up, "--out", tmp_path / "pole.html")
    page = open_page(tmp_path / "pole.html")
    page.keyboard.press("End")
    pole = page.locator(".scene .box[data-source=noisy]").bounding_box()
    assert pole["height"] > 4 * pole["width"] and frame_of(page) == frames
    page.set_viewport_size(PHONE)
    assert page.evaluate(CUT_OFF) == []
