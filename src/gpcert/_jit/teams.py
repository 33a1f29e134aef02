"""Items that are too few and too large for a GPU's threads to take one each.

There a team of threads runs the entry on the same item, and shares out its loops. On the CPU the
team is one thread, and this costs nothing.
"""

from gpcert._jit.compiled import compiled_inline
from gpcert._jit.ranges import PerThread

MOST_MEMBERS = 32


class PerTeam(PerThread):
    """Scratch space that a team shares. An entry that takes it is run by teams."""


@compiled_inline
def team() -> tuple[int, int]:
    """This thread's number in its team, and the team's size."""
    return 0, 1


@compiled_inline
def meet() -> None:
    """Wait for the whole team, and see what it has written. Every member must come here."""
