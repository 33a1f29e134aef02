"""Gathering the faults that one check found into its finding."""

from collections.abc import Iterable
from typing import NamedTuple

from gpcert.model.dynamics import Finding


class Fault(NamedTuple):
    """What is wrong and what to do about it, and whether it makes the model unfit."""

    message: str
    is_unfit: bool = False


def finding(name: str, faults: Iterable[Fault | None], if_passed: str) -> Finding:
    found = [fault for fault in faults if fault is not None]
    message = " ".join(fault.message for fault in found) or if_passed
    return Finding(name, not found, any(fault.is_unfit for fault in found), message)
