"""The optimiser's settings for each rule, in units that hold for any neuron and any data."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Recipe:
    """Weights are counted in neuron widths per standard deviation of their input."""

    hidden_step: float = 0.2
    output_step: float = 0.1
    first_hidden: float = 1.0
    """The spread of a hidden neuron's first sums."""
    first_output: float = 0.5
    slope_floor: float = 0.1
    """The least slope that the rule sees, as a share of the neuron's typical slope."""
    momentum: float = 0.7
    memory: float = 0.99
    """Adam's β₂."""
    decay: float = 0.0
    adam: bool = True


RECIPES = {
    "backprop": Recipe(),
    "local-dither": Recipe(),
    "readout": Recipe(first_hidden=2.0),
    "local": Recipe(hidden_step=1.0, output_step=0.1, first_hidden=0.3, slope_floor=0.3, adam=False),
}
