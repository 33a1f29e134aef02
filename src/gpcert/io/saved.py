"""Opening saved results and models."""

from pkgutil import resolve_name
from typing import Any

from gpcert._base import archive
from gpcert._base.files import PathLike
from gpcert._base.values import require
from gpcert.model.dynamics import Model

# What a file can hold, by its `saved_as` tag. Only the class that is needed is imported.
CONTENTS = {
    "model": "gpcert.model.dynamics:Model",
    "stability": "gpcert.results.stability:StabilityResult",
    "reach": "gpcert.results.reach:ReachResult",
    "reach_estimate": "gpcert.results.reach_estimate:ReachEstimate",
    "invariant": "gpcert.results.invariant:InvariantResult",
    "propagate": "gpcert.results.propagation:Propagation",
    "stationary": "gpcert.results.stationary:Stationary",
}


def load(path: PathLike) -> Any:
    """Open the result or model that `save`, `-o` or `run` wrote to `path`.

    A certificate is taken on trust: call `check` on one that came from elsewhere.

    >>> region = gpcert.load("out/stability.gpcert")
    """
    with archive.opened(path) as file:
        content = file.content
        if file.version == 1:
            from gpcert.io.version1 import Version1

            content = Version1(file).converted(content)
            if isinstance(content, Model):
                return content
        tag = str(content.get(archive.TAG))
        require(tag in CONTENTS, f"holds a {tag!r:.60}, which this version of gpcert does not know")
        return file.value(content, resolve_name(CONTENTS[tag]))
