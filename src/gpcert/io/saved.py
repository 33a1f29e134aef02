"""Opening saved results and models."""

from typing import Any

from gpcert._base import archive
from gpcert._base.errors import InputError
from gpcert._base.files import PathLike
from gpcert.app.sections import result_class
from gpcert.model.dynamics import Model


def load(path: PathLike) -> Any:
    """The result or model that `save` wrote. A certificate is taken on trust until `check`."""
    return archive.read(path, _class_named)


def _class_named(name: str) -> type:
    found = Model if name == Model.__name__ else result_class(name)
    if found is None:
        raise InputError(f"holds a {name!r}, which this version of gpcert does not know")
    return found
