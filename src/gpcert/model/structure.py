"""How a model's states relate to what its rig measures, and the constants that were fitted."""

from gpcert._base.values import frozen, require, require_name

MAX_ORDER, MAX_DELAY = 6, 12


@frozen
class Structure:
    """A state that is built from the outputs and the past inputs.

    It holds the outputs, then their first `order` − 1 differences from step to step, and then the
    inputs of the last `past_inputs` steps. An input first acts `input_delay` steps late.
    """

    order: int
    past_inputs: int
    input_delay: int

    def __post_init__(self) -> None:
        require(1 <= self.order <= MAX_ORDER, f"order must be 1 to {MAX_ORDER}")
        require(0 <= self.input_delay <= MAX_DELAY, f"input_delay must be 0 to {MAX_DELAY} steps")
        require(
            self.input_delay <= self.past_inputs <= MAX_DELAY + MAX_ORDER,
            "the past inputs must cover the delay",
        )

    def names(self, outputs: tuple[str, ...], inputs: tuple[str, ...]) -> tuple[str, ...]:
        changes = (f"{name}_diff{level}" for level in range(1, self.order) for name in outputs)
        past = (f"{name}_past{age + 1}" for age in range(self.past_inputs) for name in inputs)
        return (*outputs, *changes, *past)


@frozen
class Parameter:
    """A fitted constant of the prior mean, with its standard error."""

    name: str
    value: float
    std: float

    def __post_init__(self) -> None:
        require_name(self.name)
