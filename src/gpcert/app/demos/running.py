"""A demo from start to finish."""

from gpcert._base.budget import Progress
from gpcert._base.files import PathLike
from gpcert.app.demos.plants import plant_named
from gpcert.app.workflow import Run, run


def demo(
    name: str = "pendulum",
    out: PathLike | None = None,
    *,
    seed: int = 0,
    progress: Progress | None = None,
) -> Run:
    """Simulate a built-in plant, write its log and problem file in `out`, and run it there."""
    path = plant_named(name).write(out, seed)
    return run(path, path.parent, progress=progress)
