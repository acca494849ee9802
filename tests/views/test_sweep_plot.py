"""A sweep's figure, from made-up rows."""

import numpy as np
import pytest
from scipy.stats import binomtest

from labctl.report.drawing import house_style
from labctl.sweep import plot, table
from labctl.sweep.axes import collect_axes, parse_axes
from labctl.sweep.grid import plan_grid

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")

FAILED = {"status": "calibration failed"}


def run(error, frames=100):
    bench = {"product_error_percent": 0.2, "valve_error_percent": 1.5}
    return {
        "status": "ok",
        "test_error_percent": error,
        "independent_test_rows": 200,
        "frames": frames,
        **bench,
    }


@pytest.fixture
def draw():
    def draw(settings, result_of):
        grid = plan_grid({"bench": ["sim"]} | collect_axes(parse_axes(settings.split())))
        rows = table.tidy_rows(grid, {point.number: result_of(point.number) for point in grid.points})
        return plot.draw(grid, rows, "漢字.csv")

    with house_style():
        yield draw


def heights(axes):
    return {round(y, 1) for line in axes.lines for y in line.get_ydata() if np.isfinite(y)}


def test_a_failed_point_has_no_height_on_the_scale(draw):
    figure = draw("simulation.panels.contrast=10,30,200", [FAILED, run(3), run(2)].__getitem__)
    valve = figure.axes[2]
    (strip,) = valve.child_axes
    assert heights(valve) == {1.5} and list(strip.lines[0].get_xdata()) == [10]
    figure.draw_without_rendering()
    assert strip.bbox.y0 > valve.bbox.y1 and strip.get_yticklabels()[0].get_text() == "failed"


def test_bars_are_the_deviation_over_seeds_or_else_the_interval_of_the_test_rows(draw):
    (repeated,) = draw("hidden=4 seed=0..2 step=1,2", lambda number: run(10 + 2 * (number % 3) ** 2)).axes
    deviation = np.std([10, 12, 18], ddof=1)
    assert heights(repeated) == {10, 12, 18, 13.3, round(40 / 3 - deviation, 1), round(40 / 3 + deviation, 1)}
    (single,) = draw("step=1,2", lambda number: run(10)).axes
    assert heights(single) == {
        10,
        *(round(100 * end, 1) for end in binomtest(20, 200).proportion_ci(method="wilson")),
    }


@pytest.mark.parametrize(
    "settings",
    [
        "simulation.valve.hysteresis=0,0.001,0.01,0.1",
        "simulation.valve.hysteresis=0,0.0001,0.0002,0.00025,0.4 sums=host,optical",
        "simulation.faults.bump_px=-20,-0.5,0,0.25,1,20",
        "max_frames=100000,100001,100002,200000",
        "epochs=1..60",
        "rule=backprop,local,local-dither,readout hidden=2..13",
        "hidden=[8,4],[16,8,4],[100,100,100,100,100,100] minimum=neuron,global sums=host,optical",
        "bench=ideal,sim,sim-harsh,sim-cascade,sim-coherent",
        "epochs=3",
    ],
)
def test_any_values_give_a_legible_figure(draw, assert_legible, settings):
    figure = draw(settings, lambda number: FAILED if number == 1 else run(number % 7, 100 + 50 * number))
    assert_legible(figure)
    assert len(figure.axes[0].get_xticks()) >= (1 if settings == "epochs=3" else 2)
