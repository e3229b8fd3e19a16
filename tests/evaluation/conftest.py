import pytest

from tests.builders import rows_of, run, save_rows
from tests.evaluation.pages import AWKWARD


@pytest.fixture(scope="session")
def report(corpus, trained, tmp_path_factory):
    """A report on six videos with awkward text, of a run with an awkward name and of the shipped weights."""
    folder = tmp_path_factory.mktemp("report")
    rows = [row | {"category": AWKWARD, "caption": AWKWARD} for row in rows_of(corpus)]
    rows[0]["kalman_valid"][:3] = [False] * 3
    # Moved a little, so that these are videos that the run has not seen.
    rows = [row | {"gt_center": [[x + 0.005, y, z] for x, y, z in row["gt_center"]]} for row in rows]
    path = save_rows(rows, folder / "c", sorted({row["video_id"] for row in rows})[:6])
    (folder / "my $\\run$ <b>").mkdir()
    (mine := folder / "my $\\run$ <b>" / "best.ckpt").write_bytes((trained / "last.ckpt").read_bytes())
    run("evaluate", "--checkpoint", mine, "shipped", "--data.path", path, "--out", folder / "out")
    return folder / "out"


@pytest.fixture(scope="session")
def cramped_report(corpus, tmp_path_factory):
    """A report with 100 kB for its tracks."""
    folder = tmp_path_factory.mktemp("cramped")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("trackb.evaluation.listing.PAGE_BYTES", 100_000)
        patch.setattr("trackb.evaluation.listing.TABLE_BYTES", 6_000)
        run("evaluate", "--data.path", corpus, "--data.videos=all", "--out", folder, "--baselines")
    return folder
