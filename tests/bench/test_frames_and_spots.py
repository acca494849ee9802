"""Properties of the pure parts: drawing, reading and packing."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from labctl.bench.planner import Product, pack
from labctl_calibration.layout import GreyTable, Layout, share_cells
from labctl_calibration.painter import Block
from labctl_calibration.readout import Windows

seeds = st.integers(0, 2**32 - 1)


@given(st.lists(st.integers(0, 500), max_size=5), st.integers(1, 200))
def test_packing_takes_every_row_once_and_fills_all_frames_but_the_last(lengths, slots):
    frames = list(pack(lengths, slots))
    rows = [
        [(index, row) for index, part in frame for row in range(part.start, part.stop)] for frame in frames
    ]
    expected = [(index, row) for index, length in enumerate(lengths) for row in range(length)]
    assert [row for frame in rows for row in frame] == expected
    assert all(len(frame) == slots for frame in rows[:-1])


@given(seeds, st.integers(1, 30), st.integers(1, 4))
def test_partial_sums_add_up_to_the_product(seed, inputs, parts):
    rng = np.random.default_rng(seed)
    weights, batch = rng.random((3, inputs)), rng.random((5, inputs))
    product = Product(weights, batch, parts)
    block = product.block(slice(0, len(product)))
    product.measured[:] = (block.weights * block.inputs).sum(axis=1)
    assert np.allclose(product.totals(), batch @ weights.T)


@given(seeds, st.integers(1, 40))
def test_no_product_passes_its_bound(seed, inputs):
    weights, batch = np.random.default_rng(seed).normal(size=(2, 20, inputs)) ** 3
    assert np.all(np.abs((weights * batch).sum(axis=1)) <= Block(weights, batch).bound() * (1 + 1e-12))


@given(st.integers(1, 200), st.sets(st.integers(0, 224), max_size=25))
def test_inputs_get_equal_shares_of_live_cells(inputs, dead):
    live = tuple(sorted(set(range(225)) - dead))
    shown, counted = share_cells((15, 15), live, inputs)
    assert counted.shape == (inputs, len(live) // inputs)
    assert len(set(counted.ravel()) - dead) == counted.size
    assert np.array_equal(shown[counted], np.indices(counted.shape)[0])


@given(seeds, st.booleans(), st.booleans())
def test_cells_are_drawn_where_they_belong(seed, flip_y, flip_x):
    greys = np.random.default_rng(seed).integers(1, 256, (3, 6), dtype=np.uint8)
    layout = Layout((30, 40), np.array([[1, 2], [15, 20], [25, 0]]), (2, 3), 4, 0, 1, (flip_y, flip_x))
    frame = layout.draw(greys)
    expected = np.kron(greys[1].reshape(2, 3), np.pad(np.ones((2, 2)), 1))
    assert np.array_equal(frame[15:23, 20:32], expected[:: -1 if flip_y else 1, :: -1 if flip_x else 1])
    assert layout.on_panel.tolist() == [True, True, False]
    assert np.count_nonzero(frame) == 2 * 6 * 4


@given(st.floats(0, 1), st.booleans())
def test_dithered_levels_average_to_what_was_wanted(wanted, inverting):
    curve = np.sin(np.linspace(0, np.pi / 2, 256)) ** 2
    levels = np.arange(256.0)[:: -1 if inverting else 1]
    shown = GreyTable(levels, curve).levels(np.full((1, 225), wanted))
    assert abs(curve[255 - shown if inverting else shown].mean() - wanted) < 2e-4


@given(seeds)
def test_windows_sum_their_pixels_and_skip_hot_ones(seed):
    rng = np.random.default_rng(seed)
    image = rng.integers(0, 4096, (40, 50), dtype=np.uint16)
    centres = rng.integers(4, 35, (6, 2))
    expected = [image[y - 3 : y + 4, x - 3 : x + 4].sum() for y, x in centres]
    assert np.array_equal(Windows(centres, 3, image.shape).sums(image), expected)
    hot = np.ravel_multi_index(centres.T, image.shape)
    assert not np.isin(Windows(centres, 3, image.shape, hot).indices, hot).any()
