"""`labctl init`, `check`, `safe` and `emulate`, and how drivers are found."""

import re
import socket
import tomllib

import pytest

from labctl.benchfile import parse_bench
from labctl.starter import STARTER
from labctl_drivers.devices import LightValve, Shutter
from labctl_drivers.errors import Refusal
from labctl_drivers.registry import BUILT_IN, driver_class, import_extra
from labctl_drivers.transport.ports import SerialSettings, VisaSettings
from labctl_sim.emulators.generators import RigolDG1000Z
from labctl_sim.emulators.light import CoherentObis
from labctl_sim.emulators.prompts import ThorlabsSC10

VALVE = {"driver": "rigol-dg1000z", "max_vrms": 5.0, "drive_vrms": 2.0}


def test_init_writes_a_file_that_works_and_never_overwrites(run_labctl, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_labctl("safe")[0] == 2
    code, written, _ = run_labctl("init", "--json")
    assert code == 0
    code, checked, _ = run_labctl("check", "--json")
    assert (code, checked["ok"], list(checked["devices"])) == (0, True, list(written["devices"]))
    assert run_labctl("safe", "--json")[1]["devices"]["valve"]["state"] == "simulated"
    assert run_labctl("init")[0] == 2


def test_real_drivers_in_the_starter_file_are_valid():
    text = re.sub(r"^#(?=\w)", "", STARTER.replace('\ndriver = "sim"', ""), flags=re.MULTILINE)
    bench = parse_bench(tomllib.loads(text))
    assert "sim" not in {entry.driver for entry in bench.devices.values()}


@pytest.fixture
def lit_bench(serve, stack):
    """A laser and generator that are on, and a shutter that does not answer."""
    laser, generator = CoherentObis(10.0), RigolDG1000Z()
    laser.on = generator.wave.on = True
    silent = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    devices = {
        "write_shutter": {
            "driver": "thorlabs-sc10",
            "address": f"socket://127.0.0.1:{silent.getsockname()[1]}",
            "timeout_s": 0.05,
        },
        # Its limit is too high for this laser, so it refuses to connect.
        "write_source": {
            "driver": "coherent-obis",
            "address": serve(laser),
            "min_mw": 1,
            "max_mw": 20,
            "keep_warm": True,
        },
        "valve": {"address": serve(generator), **VALVE},
    }
    return devices, lambda: (laser.on, generator.wave.on)


def test_check_reports_every_failure_with_advice(run_labctl, bench_file, lit_bench):
    devices, outputs = lit_bench
    code, result, _ = run_labctl("check", "--bench", bench_file({"devices": devices}), "--json")
    assert code == 3
    assert "baud = 9600" in result["devices"]["write_shutter"]["detail"]
    assert "0 to 10 mW" in result["devices"]["write_source"]["detail"]
    assert result["devices"]["valve"]["ok"]
    assert outputs() == (False, False)  # No source stays warm behind a shutter that is in doubt.


def test_safe_names_what_it_cannot_stop_and_stops_the_rest(run_labctl, bench_file, lit_bench, serve):
    devices, outputs = lit_bench
    blade = ThorlabsSC10()
    blade.enabled = True
    devices["read_shutter"] = {"driver": "thorlabs-sc10", "address": serve(blade)}
    devices["sum_camera"] = {"driver": "gone.py:Camera"}
    code, result, message = run_labctl("safe", "--bench", bench_file({"devices": devices}), "--json")
    assert (code, outputs(), blade.is_open) == (3, (False, False), False)
    assert [role for role, outcome in result["devices"].items() if outcome["state"] != "off"] == [
        "write_shutter"
    ]
    assert "may still be on: write_shutter" in message


@pytest.mark.parametrize("options", [(), ("--bench", "ideal"), ("--camera", "webcam")])
def test_emulate_refuses_and_keeps_a_users_file(run_labctl, tmp_path, options):
    path = tmp_path / "bench.toml"
    path.write_text("# mine")
    assert run_labctl("emulate", "--write", path, *options)[0] == 2
    assert path.read_text() == "# mine"


def test_every_built_in_driver_loads():
    for driver in BUILT_IN:
        assert issubclass(driver_class(driver.name, driver.kind), driver.kind)


def test_entry_point_is_found(tmp_path, monkeypatch):
    info = tmp_path / "lab-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: lab\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[labctl.drivers]\nflap = labctl_drivers.instruments.sc10:ThorlabsSC10\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert driver_class("flap", Shutter).__name__ == "ThorlabsSC10"
    with pytest.raises(Refusal, match="not a subclass"):
        driver_class("flap", LightValve)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("sc10", "mean 'thorlabs-sc10'"),
        ("gone.py:Flap", "gone.py"),
        ("labctl_drivers.devices:Shutter", "lacks"),
    ],
)
def test_bad_driver_name_is_explained(name, message):
    with pytest.raises(Refusal, match=message):
        driver_class(name, Shutter)


def test_missing_extra_says_how_to_install_it():
    with pytest.raises(Refusal, match=r'pip install "\.\[basler\]"'):
        import_extra("a_library_that_is_absent", "basler")


@pytest.mark.parametrize(
    ("settings", "one", "other"),
    [
        (VisaSettings, "TCPIP::localhost::5025::SOCKET", "TCPIP0::127.0.0.1::5025::SOCKET"),
        (VisaSettings, "USB0::0x1313::0x80C8::M1::INSTR", "USB::4883::32968::M1::0::INSTR"),
        (SerialSettings, "COM12", r"\\.\com12"),
    ],
)
def test_two_spellings_of_an_address_share_a_lock(settings, one, other):
    assert settings(address=one).lock_key() == settings(address=other).lock_key()
