import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from labctl import Refusal
from labctl.benchfile import PRESETS, load_bench, merge, parse_bench


@pytest.mark.parametrize("name", PRESETS)
def test_a_preset_survives_being_written_out(name):
    file = load_bench(name)
    again = parse_bench(tomllib.loads(file.to_toml()))
    assert (again.devices, again.simulation, again.lenslets) == (file.devices, file.simulation, file.lenslets)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"lenslet": {}}, "unknown key 'lenslet'; the nearest valid key is 'lenslets'"),
        ({"lenslets": {"Pitch": 3}}, "'lenslets.Pitch'; the nearest valid key is 'pitch_px'"),
        ({"simulation": {"panels": {"contast": 3}}}, "'simulation.panels.contast'.*'contrast'"),
        ({"devices": {"sum_cam": {"driver": "sim"}}}, "'devices.sum_cam'.*'sum_camera'"),
        ({"devices": {"valve": {"max_volts": 3}}}, "'devices.valve.max_volts'.*'max_vrms'"),
        ({"devices": {"valve": {"drive_vrms": 11}}}, "above max_vrms 10"),
        ({"devices": {"valve": {"drive_hz": 0.1}}}, "drive_hz 0.1 is outside"),
        ({"devices": {"write_source": {"max_mw": float("nan")}}}, "max_mw.*finite"),
        ({"without": ["weight_panel"]}, "'input_panel' needs a 'weight_panel'"),
        ({"devices": {"write_source": {"driver": "manual", "min_mw": 1, "max_mw": 2}}}, "every frame"),
        ({"format": 2}, "format 2.*update labctl"),
        ({"base": "simm"}, "'base' must be one of"),
        ({"base": None}, "lists no devices"),
    ],
)
def test_a_mistake_is_named(changes, message):
    with pytest.raises(Refusal, match=message):
        parse_bench({"base": "sim", **changes})


def test_all_mistakes_in_the_devices_come_together():
    with pytest.raises(Refusal, match=r"(?s)widht.*max_wm"):
        parse_bench({"base": "sim", "devices": {"input_panel": {"widht": 1}, "read_source": {"max_wm": 1}}})


def test_a_file_from_notepad_reads_the_same(tmp_path):
    path = tmp_path / "bench.toml"
    path.write_bytes(b"\xef\xbb\xbf" + load_bench("sim").to_toml().replace("\n", "\r\n").encode())
    assert load_bench(path).devices == load_bench("sim").devices


@pytest.mark.parametrize(
    ("content", "message"), [(b"a = = 1", "line 1"), ("a = 1".encode("utf-16"), "UTF-8")]
)
def test_an_unreadable_file_is_named(tmp_path, content, message):
    (tmp_path / "mine.toml").write_bytes(content)
    with pytest.raises(Refusal, match=rf"mine\.toml.*{message}"):
        load_bench(tmp_path / "mine.toml")


def test_the_fingerprint_follows_geometry_and_devices_but_not_limits():
    def fingerprint(changes, identities=()):
        return parse_bench({"base": "sim", **changes}).fingerprint(dict(identities))

    assert fingerprint({}) == fingerprint({"name": "mine", "devices": {"valve": {"max_vrms": 7}}})
    others = [{"simulation": {"seed": 1}}, {"lenslets": {"cell_px": 5}}, {"without": ["input_panel"]}]
    prints = [fingerprint({}), fingerprint({}, {"valve": "another"}), *map(fingerprint, others)]
    assert len(set(prints)) == len(prints)


junk = st.recursive(
    st.integers() | st.floats() | st.text(max_size=5) | st.booleans(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["x", "driver", "y"]), inner),
    max_leaves=4,
)
paths = st.sampled_from(
    [
        "name",
        "base",
        "without",
        "format",
        "lenslets",
        "lenslets.rows",
        "devices",
        "devices.valve",
        "devices.valve.driver",
        "simulation",
        "simulation.valve",
        "simulation.valve.curve",
        "simulation.faults.kinds",
        "calibration",
    ]
)


@given(paths, junk)
def test_any_value_anywhere_is_taken_or_refused(path, value):
    for key in reversed(path.split(".")):
        value = {key: value}
    try:
        assert parse_bench(merge({"base": "sim"}, value)).lenslets.count > 0
    except Refusal as refusal:
        assert str(refusal)
