"""Figure 3 of the local-rule paper: the response of a square-law neuron with a coherent bias."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from labctl.learning.neurons import SquareLaw


def draw_square_law(path: Path, neuron: SquareLaw) -> None:
    """Write a new file, in the format that its name ends with."""
    bias = neuron.bias
    sums = np.linspace(-3 * bias, 1.5 * bias, 901)
    figure = Figure(figsize=(6.4, 4.0), layout="constrained")
    axes = figure.subplots()
    axes.axvspan(-bias, bias, color="0.92", label="|s| ≤ b: the output tells the sign of s")
    axes.plot(sums, neuron(sums), label="o = tanh(α(s² + 2bs))")
    axes.set(xlabel="weighted sum s", ylabel="output o", xlim=(sums[0], sums[-1]))
    axes.set_title(f"Square-law neuron, α = {neuron.alpha:g}, b = {bias:g}")
    axes.grid(alpha=0.4)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    with path.open("xb") as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=150)
