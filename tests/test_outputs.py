import os
import signal
import subprocess
import sys

import pytest

from trackb import InputError
from trackb.outputs import Output


@pytest.fixture(autouse=True, params=["attributes", "ledger"])
def here(request, tmp_path, tmp_path_factory, monkeypatch):
    """On a file system with extended attributes, if this one has them, and on one without."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
    if request.param == "ledger":
        monkeypatch.delattr(os, "setxattr", raising=False)


def write(path, content, kind="smooth", **options):
    """Text makes a file, and a dict a folder."""
    with Output(path, kind, **options).staged() as draft:
        for name, text in content.items() if isinstance(content, dict) else [("", content)]:
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).write_text(text)


def tree(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def refused(folder, *arguments, **options):
    before = tree(folder)
    with pytest.raises(InputError) as error:
        write(*arguments, **options)
    assert tree(folder) == before
    return str(error.value)


@pytest.mark.parametrize("content", ["text", {"a.txt": "1", "deep/b.txt": "2"}, {"state.json": "{}"}])
def test_overwrite_replaces_what_the_same_command_wrote_and_is_advised_only_then(tmp_path, content):
    write("out", content)
    assert "--overwrite" in refused(tmp_path, "out", content)
    for overwrite in (False, True):
        assert "--overwrite" not in refused(tmp_path, "out", content, "import", overwrite=overwrite)
        assert "input" in refused(tmp_path, "out", content, inputs=["out"], overwrite=overwrite)
    write("out", content, overwrite=True)


def test_plain_outputs_get_nothing_added_and_lose_their_stale_files(tmp_path):
    write("s.csv", "1")
    write("out", {"a": "1", "b": "2"})
    write("out", {"a": "3"}, overwrite=True)
    assert tree(tmp_path) == {"s.csv": "1", "out/a": "3"}


def test_a_users_additions_stay_and_edits_are_never_replaced(tmp_path):
    write("out", {"a": "1"})
    (tmp_path / "out/notes").write_text("mine")
    write("out", {"a": "2"}, overwrite=True)
    assert tree(tmp_path) == {"out/a": "2", "out/notes": "mine"}
    assert "notes" in refused(tmp_path, "out", {"a": "3", "notes": "theirs"}, overwrite=True)
    (tmp_path / "out/a").write_text("7")
    assert "has changed" in refused(tmp_path, "out", {"b": "3"}, overwrite=True)


def test_a_file_that_the_user_renamed_is_theirs(tmp_path):
    write("out", {"a": "1", "b": "2"})
    os.rename("out/a", "out/kept")
    write("out", {"a": "3"}, overwrite=True)
    assert tree(tmp_path) == {"out/a": "3", "out/kept": "1"}


def test_an_output_is_known_from_another_home_by_its_attribute(tmp_path, monkeypatch):
    write("s.csv", "1")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "container"))
    if hasattr(os, "listxattr") and "user.trackb" in os.listxattr("s.csv"):
        write("s.csv", "2", overwrite=True)
        assert tree(tmp_path) == {"s.csv": "2"}
    else:
        assert "not known" in refused(tmp_path, "s.csv", "2", overwrite=True)


def test_an_output_in_a_run_folder_is_no_part_of_its_checkpoint(tmp_path):
    write("run", {"run_id": "a", ".lock": ""}, "train")
    for text in "12":
        write("run/s.csv", text, inputs=["run"], overwrite=True)
    assert tree(tmp_path)["run/s.csv"] == "2"


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_an_input_is_known_under_any_name(tmp_path, link):
    write("s.csv", "1")
    (tmp_path / "folder").mkdir()
    link(tmp_path / "s.csv", "folder/other.csv")
    for out, source in (("s.csv", "folder/other.csv"), ("folder/other.csv", "s.csv"), ("s.csv", "."), (".", "s.csv")):
        assert "input" in refused(tmp_path, out, "2", inputs=[source], overwrite=True)


def test_a_shared_folder_is_judged_by_the_commands_own_names(tmp_path):
    (tmp_path / "best.ckpt").write_text("weights")
    options = {"kind": "evaluate", "inputs": ["best.ckpt"], "names": ["a", "b"], "overwrite": True}
    write(".", {"a": "1", "b": "1"}, **options)
    write(".", {"a": "2"}, **options)
    assert sorted(os.listdir()) == [".trackb.json", "a", "best.ckpt"]
    (tmp_path / "b").write_text("mine")
    assert "not known" in refused(tmp_path, ".", {"a": "3"}, **options)


def test_a_file_that_appears_during_the_work_is_kept(tmp_path):
    with pytest.raises(InputError), Output("s.csv", "smooth", overwrite=True).staged() as draft:
        draft.write_text("ours")
        (tmp_path / "s.csv").write_text("theirs")
    assert tree(tmp_path) == {"s.csv": "theirs"}


def test_a_failed_move_restores_the_earlier_output(tmp_path):
    write("out", {"a": "1"})
    (tmp_path / "out/b").mkdir()
    assert "unchanged" in refused(tmp_path, "out", {"a": "2", "b": "2"}, overwrite=True)


def test_without_a_place_for_records_the_output_is_written_and_then_kept(tmp_path, monkeypatch):
    (tmp_path / "file").write_text("")
    monkeypatch.delattr(os, "setxattr", raising=False)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "file"))
    write("s.csv", "1")
    assert "not known" in refused(tmp_path, "s.csv", "2", overwrite=True)


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_a_dead_commands_draft_is_removed_and_a_live_ones_is_not(tmp_path, stop):
    script = "from trackb.outputs import Output\nwith Output('slow', 'smooth').staged():\n print(flush=True); input()"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen([sys.executable, "-c", script], stdin=-1, stdout=-1, env=environment) as writer:
        writer.stdout.readline()
        write("first", "1")
        assert len(list(tmp_path.glob(".partial-*"))) == 1
        writer.send_signal(stop)
        assert writer.wait() != 0
    assert len(list(tmp_path.glob(".partial-*"))) == (stop == signal.SIGKILL)
    (tmp_path / ".partial-results").mkdir()
    (tmp_path / ".partial-results/notes").write_text("mine")
    write("second", "2")
    assert sorted(os.listdir()) == [".partial-results", "first", "second"]
