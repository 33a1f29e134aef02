"""The compile cache, on a function that is quick to compile."""

import importlib.util
import os
import re
import signal
import subprocess
import sys
import tempfile

import numpy as np
import pytest
from numba.core import event

from gpcert._jit import cache

SOURCE = """
from gpcert._jit.compiled import entry_point

@entry_point
def scaled(x):
    return 1.2345 * x
"""
FACTOR = np.float64(1.2345).tobytes()
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")


def forget_folder_and_sources():
    for remembered in (cache.cache_folder, cache._sources_hash, cache._text, cache._imported_files):
        remembered.cache_clear()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("GPCERT_CACHE_DIR", str(tmp_path / "cache"))
    yield tmp_path / "cache"
    forget_folder_and_sources()


@pytest.fixture
def fresh(folder, tmp_path):
    """Gives the function as a new process would find it."""
    (tmp_path / "small.py").write_text(SOURCE)

    def imported():
        forget_folder_and_sources()
        spec = importlib.util.spec_from_file_location("small", tmp_path / "small.py")
        sys.modules["small"] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module.scaled

    yield imported
    sys.modules.pop("small", None)


def compiles(function):
    """Whether a call compiles. It must give the right answer either way."""
    assert function(2.0) == 2.469
    return bool(function.stats.cache_misses)


def test_code_is_compiled_once_for_each_signature(fresh, folder):
    assert [compiles(fresh()), compiles(fresh())] == [True, False]
    assert fresh()(2) == 2.469
    assert not compiles(fresh())
    assert len(list(folder.iterdir())) == 2


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: bytes(len(data)),
        lambda data: data.replace(FACTOR, bytes([FACTOR[0] ^ 1]) + FACTOR[1:], 1),
    ],
    ids=["empty", "truncated", "garbage", "one bit of the machine code"],
)
def test_a_damaged_file_is_never_run_and_is_replaced(fresh, folder, damage):
    compiles(fresh())
    (path,) = folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert [compiles(fresh()), compiles(fresh())] == [True, False]


def test_a_sound_file_under_another_name_is_not_run(fresh, folder, tmp_path):
    compiles(fresh())
    (wanted,) = folder.iterdir()
    (tmp_path / "small.py").write_text(SOURCE.replace("1.2345", "7"))
    assert fresh()(2.0) == 14
    (other,) = set(folder.iterdir()) - {wanted}
    other.replace(wanted)
    (tmp_path / "small.py").write_text(SOURCE)
    assert compiles(fresh())


def test_an_edit_to_anything_imported_counts(tmp_path, monkeypatch, folder):
    (tmp_path / "part").mkdir()
    (tmp_path / "top.py").write_text("from gpcert.part import (\n    middle,\n)")
    (tmp_path / "part/middle.py").write_text("from gpcert.bottom import f")
    monkeypatch.setattr(cache, "_PACKAGE", tmp_path)
    hashes = set()
    for text in ("f = 1", "f = 2"):
        (tmp_path / "bottom.py").write_text(text)
        forget_folder_and_sources()
        hashes.add(cache._sources_hash(tmp_path / "top.py"))
    assert len(hashes) == 2


def test_the_package_imports_itself_only_in_the_way_that_is_followed():
    unfollowed = re.compile(r"^(import gpcert\.|from \.)", re.MULTILINE)
    files = list(cache._PACKAGE.rglob("*.py"))
    assert files
    assert [path for path in files if unfollowed.search(path.read_text(encoding="utf-8"))] == []


@posix
def test_a_folder_that_others_can_write_is_used_but_not_their_files(fresh, folder):
    folder.mkdir()
    folder.chmod(0o777)
    assert [compiles(fresh()), compiles(fresh())] == [True, False]
    (path,) = folder.iterdir()
    path.chmod(0o664)
    assert compiles(fresh())
    path.symlink_to(path.replace(folder / "elsewhere"))
    assert compiles(fresh())
    assert not path.is_symlink()


@posix
def test_a_file_of_another_user_is_not_run(fresh, monkeypatch):
    monkeypatch.setattr(cache, "_USER", os.geteuid() + 1)
    assert [compiles(fresh()), compiles(fresh())] == [True, True]


def test_without_a_home_code_is_kept_in_the_temporary_folder(fresh, folder, tmp_path, monkeypatch):
    folder.touch()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert [compiles(fresh()), compiles(fresh())] == [True, False]
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    assert [compiles(fresh()), compiles(fresh())] == [True, True]


def test_ctrl_c_waits_for_the_compiler_and_its_work_is_kept(fresh):
    class Impatient(event.Listener):
        def on_start(self, _):
            signal.raise_signal(signal.SIGINT)

        def on_end(self, _):
            pass

    with event.install_listener("numba:compile", Impatient()), pytest.raises(KeyboardInterrupt):
        fresh()(2.0)
    assert not compiles(fresh())


def test_two_processes_fill_one_cold_cache(fresh, folder, tmp_path):
    calls = "small.scaled(2.0), small.scaled(2)", "small.scaled(2), small.scaled(2.0)"
    commands = ([sys.executable, "-c", f"import small; print({call})"] for call in calls)
    both = [subprocess.Popen(words, cwd=tmp_path, stdout=subprocess.PIPE) for words in commands]
    assert [each.communicate()[0].split() for each in both] == [[b"2.469", b"2.469"]] * 2
    assert len(list(folder.iterdir())) == 2
    assert not compiles(fresh())
