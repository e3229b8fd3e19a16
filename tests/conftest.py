import os
import tempfile

import pytest

_STATE = tempfile.TemporaryDirectory()
# Set before any library reads them, and inherited by every process that a test starts.
os.environ.update(
    WANDB_MODE="offline",
    WANDB_ERROR_REPORTING="false",
    HF_HUB_OFFLINE="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    XDG_STATE_HOME=_STATE.name,
    OMP_NUM_THREADS="1",
)


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """A small simulated indoor corpus. Tests must not change it."""
    from trackb.simulation.corpora import write_simulation

    folder = tmp_path_factory.mktemp("corpora") / "indoor"
    write_simulation("indoor", folder, seed=0, videos=12)
    return folder


@pytest.fixture(scope="session")
def trained(corpus, tmp_path_factory):
    """The folder of a short run of configs/both.yaml on that corpus. Tests must not change it."""
    from tests.builders import run

    folder = tmp_path_factory.mktemp("runs") / "both"
    run("train", "--config=both", f"--data.path={corpus}", f"--run_dir={folder}", "--trainer.max_epochs=2")
    return folder
