import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.builders import config_for, refusal, run
from trackb.cli import COMMANDS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def help_of(command, capsys):
    with pytest.raises(SystemExit) as stopped:
        run(command, "--help")
    assert stopped.value.code == 0
    return capsys.readouterr().out


def test_help_does_not_wait_for_torch():
    imports = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "trackb", "--help"], capture_output=True, text=True
    )
    assert "smooth" in imports.stdout and "torch" not in imports.stderr


@pytest.mark.parametrize("command", COMMANDS)
def test_every_option_in_the_docs_exists(command, capsys):
    known = set(re.findall(r"--[\w.-]+", help_of(command, capsys)))
    text = "\n".join(page.read_text() for page in PAGES).replace("\\\n", " ")
    lines = re.findall(rf"^(?:trackb {command}|python {command}\.py) (.*)", text, re.MULTILINE)
    assert lines
    assert {word for line in lines for word in shlex.split(line, comments=True) if word.startswith("--")} <= known


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/*.yaml")), ids=lambda path: path.stem)
def test_every_shipped_config_states_its_prior(path):
    assert config_for(path.stem, "corpus").data.prior in ("noisy", "kalman", "both")


def test_options_override_the_config_wherever_they_stand():
    config = config_for("reference", "corpus", "--data.prior", "kalman", "--trainer.max_epochs=3")
    assert (config.data.prior, config.trainer.max_epochs, config.model.width) == ("kalman", 3, 256)
    assert config.run_dir == "checkpoints/reference-corpus"


@pytest.mark.parametrize(
    ("options", "named"),
    [
        (["--config=both", "--trainer.max_epoch=3"], "--trainer.max_epoch"),
        (["--config=both", "--trainer.max_epochs=0"], "must be positive"),
        (["--config=both", "--data.prior=best"], "data.prior"),
        (["--config=neither"], "does not exist"),
        (["--config=both"], "does not exist"),
        ([], "which prior"),
    ],
)
def test_a_wrong_option_is_named(options, named):
    assert named in refusal("train", "--data.path=nowhere", *options)


def test_a_misspelt_key_in_a_config_is_an_error(tmp_path):
    (tmp_path / "c.yaml").write_text("model:\n  widht: 3\n")
    assert "widht" in refusal("train", "--config", tmp_path / "c.yaml")


def test_check_describes_a_sound_corpus(corpus, capsys):
    run("check", corpus)
    printed = capsys.readouterr().out
    for words in ("in 12 videos", "10 fps", "label jumps", "kalman        E_pose", "faults        none"):
        assert words in printed


def test_ablate_prints_one_table(corpus, tmp_path):
    run("ablate", "--data.path", corpus, "--out", tmp_path, "--trainer.max_steps=1")
    rows = [line.split("|")[1].strip() for line in (tmp_path / "ablation.md").read_text().splitlines()[2:]]
    assert rows == ["noisy box", "Kalman box", "reference-noisy", "reference-kalman", "noisy", "kalman", "both"]
