"""The files that `run` and `sweep` leave in a folder."""

from gpcert._base.files import PICTURE_MARK
from gpcert._base.folders import FolderLayout
from gpcert.model.problem import SECTIONS

_SUMMARY_MARK = rf'\{{\r?\n "(({"|".join(SECTIONS)})": \{{|model": \{{\s*"verdict": "unknown")'
RUN_LAYOUT = FolderLayout(
    {"report.html": rb".*<title>gpcert report", "summary.json": _SUMMARY_MARK.encode()}, SECTIONS
)
SWEEP_LAYOUT = FolderLayout(
    {
        "sweep.json": rb'\{\s*"settings": \[\s*\{\s*"setting": 1,\s*"values"',
        "sweep.csv": rb"setting,[^\n]*,note\r?\n",
        "sweep.png": PICTURE_MARK,
    },
    tuple(rf"\d+/{name}" for name in SECTIONS),
)
