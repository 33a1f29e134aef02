"""Writing files that belong together, into a folder that others may be using."""

import filecmp
import itertools
import os
import re
import shutil
import sys
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from gpcert._base.errors import InputError
from gpcert._base.files import (
    PICTURE_MARK,
    RESULT_MARK,
    PathLike,
    has_mark,
    require_own,
    require_writable,
    write_text,
    writing,
)
from gpcert._base.signals import uninterrupted


class FolderLayout(NamedTuple):
    """The files of one run.

    `summaries` gives the name of each file about the whole run, with the mark that its first bytes
    match. `results` are regular expressions for the names of saved results, less their suffix.
    """

    summaries: Mapping[str, bytes]
    results: tuple[str, ...]


class ResultsFolder:
    """A folder that holds one run's files, which agree with one another.

    A run writes in `draft`, and `finish` moves its files up. One that ends in an error or is killed
    thus leaves an earlier run as it was, and its own finished results in `draft`. `other` is
    the layout of another command, whose files may be there and then count as an earlier run's.
    """

    def __init__(self, path: PathLike, layout: FolderLayout, other: FolderLayout) -> None:
        self.path, self._layout, self._other = Path(path), layout, other
        self.draft = self.path / f"unfinished-{uuid.uuid4().hex[:8]}"
        for name in layout.summaries:
            require_writable(self.path / name)
        self._require_own()

    def replaceable(self) -> list[Path]:
        """The files that `finish` may replace or move."""
        names = [*map(Path, self._layout.summaries), *self._results(self.path)]
        return [self.path / name for name in names + self._of_other_command()]

    def _require_own(self) -> None:
        for name in (*map(Path, self._layout.summaries), *self._results(self.path)):
            require_own(self.path / name, self._layout.summaries.get(str(name), RESULT_MARK))

    def _of_other_command(self) -> list[Path]:
        """Its summaries and then its results, but no file of the user's that has such a name."""
        marks = {Path(name): mark for name, mark in self._other.summaries.items()}
        marks |= dict.fromkeys(_results_in(self.path, self._other), RESULT_MARK)
        with writing(self.path):
            found = [name for name, mark in marks.items() if has_mark(self.path / name, mark)]
        # A picture by Matplotlib that stands alone may be anyone's.
        return [] if all(marks[name] == PICTURE_MARK for name in found) else found

    def __enter__(self) -> None:
        """Inside, an error finishes the run as one that is not whole."""

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if error is not None and self.draft.exists():
            with suppress(InputError):
                self.finish(whole=False)
            if self._results(self.draft):
                error.add_note(f"The results that were finished are in {self.draft}")

    def finish(self, *, whole: bool) -> Path | None:
        """Where the run's files now are, if anywhere. Only a whole run displaces an earlier one."""
        with writing(self.path), _locked(self.path), uninterrupted():
            earlier, results = self._results(self.path), self._results(self.draft)
            others = self._of_other_command()
            if whole or not (earlier or others):
                self._require_own()  # A file may have been put there during the run.
                self._move_up(results, [*others, *(earlier - results)])
                shutil.rmtree(self.draft)
                return self.path
            if results:
                return self.draft
            shutil.rmtree(self.draft)
            return None

    def _move_up(self, results: set[Path], stale: list[Path]) -> None:
        # The summaries go first and return last, so any that is there is true even after a kill.
        for name in self._layout.summaries:
            (self.path / name).unlink(missing_ok=True)
        for result in stale:
            _set_aside(self.path / result, self.path / "earlier" / result)
        for result in results:
            _move(self.draft / result, self.path / result)
        for name in self._layout.summaries:
            if (self.draft / name).exists():
                _move(self.draft / name, self.path / name)
        for emptied in {result.parent for result in stale} - {Path()}:
            with suppress(OSError):
                (self.path / emptied).rmdir()

    def _results(self, folder: Path) -> set[Path]:
        return _results_in(folder, self._layout)


def _results_in(folder: Path, layout: FolderLayout) -> set[Path]:
    paths = *folder.glob("*.gpcert"), *folder.glob("*/*.gpcert")
    names = (path.relative_to(folder) for path in paths)
    stems = "|".join(layout.results)
    return {name for name in names if re.fullmatch(rf"({stems})\.gpcert", name.as_posix())}


def _set_aside(source: Path, target: Path) -> None:
    """Move a file. If another has its name, it gets a number, as in reach-2.gpcert."""
    numbered = (target.with_stem(f"{target.stem}-{number}") for number in itertools.count(2))
    for place in itertools.chain([target], numbered):
        is_copy = place.is_file() and filecmp.cmp(source, place, shallow=False)
        if is_copy or not os.path.lexists(place):
            _move(source, place)
            return


def write_new(texts: Mapping[Path, str], remedy: str) -> None:
    """Write files of one folder, unless any is there already with another text."""
    (folder,) = {path.parent for path in texts}
    with writing(folder), _locked(folder), uninterrupted():
        for path, text in texts.items():
            if os.path.lexists(path) and not (path.is_file() and _holds(path, text.encode())):
                raise InputError(f"{path}: already exists, and is not overwritten. {remedy}")
        for path, text in texts.items():
            if not path.exists():
                write_text(path, text)


def _holds(path: Path, content: bytes) -> bool:
    return path.stat().st_size == len(content) and path.read_bytes() == content


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    source.replace(target)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Other runs wait their turn, where the system can lock a folder."""
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        with suppress(OSError):
            if sys.platform == "win32":
                from filelock import FileLock

                # Windows locks only files. There, filelock removes its file afterwards.
                stack.enter_context(FileLock(folder / ".gpcert.lock"))
            else:
                import fcntl

                handle = os.open(folder, os.O_RDONLY)
                stack.callback(os.close, handle)
                fcntl.flock(handle, fcntl.LOCK_EX)
        yield
