"""How a long computation says where it is."""

from collections.abc import Callable

# Called with the name of a stage and the fraction of it that is done, from 0 to 1.
Progress = Callable[[str, float], None]
