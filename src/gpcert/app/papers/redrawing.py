"""Drawing the figures into a folder."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from gpcert._base.budget import Progress
from gpcert._base.files import replacing
from gpcert._base.values import require_known
from gpcert.app.papers import distributions, invariance, mean_dynamics

FIGURES = {
    "vinogradska-4": distributions.quadrature_rules,
    "vinogradska-5": mean_dynamics.stability_regions,
    "vinogradska-6": mean_dynamics.settling_regions,
    "vinogradska-7": mean_dynamics.disturbed_runs,
    "vinogradska-8": distributions.split_distribution,
    "vinogradska-9": distributions.planar_success,
    "vinogradska-10": distributions.cart_pole_success,
    "vinogradska-11": distributions.limiting_distribution,
    "griffioen-1": invariance.run_among_sets,
    "griffioen-2": invariance.sets_by_signal,
    "griffioen-3": invariance.sets_by_lengthscale,
    "griffioen-4": invariance.volume_by_probability,
}


def redraw(
    names: Sequence[str] | None, out: Path, progress: Progress
) -> Iterator[tuple[Path, list[str]]]:
    """Write the named figures, or all of them. Yields each one's path and notes."""
    names = names or list(FIGURES)
    for name in names:
        require_known(name, FIGURES, "figure")
    for done, name in enumerate(names):
        progress("drawing figures", done / len(names))
        sheet, path = FIGURES[name](), out / f"{name}.png"
        with replacing(path) as file:
            sheet.figure.savefig(file, format="png", dpi=80)
        yield path, sheet.notes
