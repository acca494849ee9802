"""Function generators, channel 1, driving a cell of high impedance."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass

from labctl_sim.emulators.instrument import (
    SCPI_INFINITY,
    SETTINGS_CONFLICT,
    Instrument,
    ScpiError,
    ScpiInstrument,
    parse_flag,
    parse_keyword,
)

OUTPUT_OHM = 50.0
PEAK_V = 10.0
LEAST_VPP = 0.002
RMS_PER_VPP = {"SQU": 0.5, "SIN": 0.5 / math.sqrt(2), "RAMP": 0.5 / math.sqrt(3), "DC": 0.0}


@dataclass
class Wave:
    """Voltages are those at the cell. The load setting changes only what the instrument calls them."""

    vpp: float
    load_ohm: float
    on: bool = False
    shape: str = "SIN"
    hz: float = 1000.0
    offset_v: float = 0.0
    duty_percent: float = 50.0

    @property
    def shown_per_volt(self) -> float:
        return 1 / (1 + OUTPUT_OHM / self.load_ohm)

    @property
    def vrms(self) -> float:
        return self.on * self.vpp * RMS_PER_VPP[self.shape]

    @property
    def dc_v(self) -> float:
        imbalance = self.duty_percent / 100 - 0.5 if self.shape == "SQU" else 0.0
        return self.on * (self.offset_v + self.vpp * imbalance)


class ValveDrive(Instrument):
    wave: Wave


class Keysight33500B(ScpiInstrument, ValveDrive):
    identity = "Agilent Technologies,33511B,EMULATED,1.0"
    source, output = "[SOURce1:]", "OUTPut1"
    modulations: tuple[str, ...] = ("AM", "FM", "PM", "FSKey", "BPSK", "PWM", "SUM", "SWEep", "BURSt")
    default_vpp = 0.2
    duty_range = 0.01, 99.99

    def __init__(self) -> None:
        super().__init__()
        self._reset("")
        self.command("*RST", self._reset)
        source, level = self.source, "[:LEVel][:IMMediate]"
        self._wave_setting(f"{self.output}[:STATe]", "on", parse_flag)
        self._wave_setting(f"{source}FUNCtion[:SHAPe]", "shape", self._parse_shape)
        self._wave_setting(f"{source}FREQuency[:FIXed]", "hz", lambda hz: self.clamp(float(hz), 1e-6, 2e7))
        self._wave_setting(
            f"{source}FUNCtion:SQUare:DCYCle",
            "duty_percent",
            lambda duty: self.clamp(float(duty), *self.duty_range),
        )
        self.query(f"{self.output}:LOAD", lambda _: min(self.wave.load_ohm, SCPI_INFINITY))
        self.command(f"{self.output}:LOAD", self._set_load)
        self.query(f"{source}VOLTage{level}[:AMPLitude]", lambda _: self.wave.vpp * self._shown_per_vpp)
        self.command(f"{source}VOLTage{level}[:AMPLitude]", self._set_amplitude)
        self.query(f"{source}VOLTage{level}:OFFSet", lambda _: self.wave.offset_v * self.wave.shown_per_volt)
        self.command(f"{source}VOLTage{level}:OFFSet", self._set_offset)
        self.setting(f"{source}VOLTage:UNIT", "unit", lambda text: parse_keyword(text, "VPP", "VRMS"))
        self.setting(f"{source}VOLTage:LIMit:STATe", "limits_on", parse_flag)
        self.command(f"{source}APPLy:SQUare", self._apply_square)
        for name in self.modulations:
            self.setting(f"{source}{name}:STATe", f"{name}_on", parse_flag)

    def _wave_setting(self, header: str, field: str, parse: Callable[[str], object]) -> None:
        self.query(header, lambda _: getattr(self.wave, field))
        self.command(header, lambda text: setattr(self.wave, field, parse(text)))

    def _reset(self, _: str) -> None:
        self.wave, self.unit, self.limits_on = Wave(self.default_vpp, OUTPUT_OHM), "VPP", False
        self._stop_modulating()

    def _stop_modulating(self) -> None:
        for name in self.modulations:
            setattr(self, f"{name}_on", False)

    def _parse_shape(self, text: str) -> str:
        return parse_keyword(text, "SINusoid", "SQUare", "RAMP", "DC")

    @property
    def _shown_per_vpp(self) -> float:
        per_vpp = RMS_PER_VPP[self.wave.shape] if self.unit == "VRMS" else 1.0
        return self.wave.shown_per_volt * (per_vpp or 1.0)

    def _set_load(self, text: str) -> None:
        if self.limits_on:
            raise ScpiError(*SETTINGS_CONFLICT)
        self.wave.load_ohm = math.inf if text.upper().startswith("INF") else self.clamp(float(text), 1, 1e4)

    def _set_amplitude(self, text: str) -> None:
        most_vpp = 2 * (PEAK_V - abs(self.wave.offset_v))
        self.wave.vpp = self.clamp(float(text) / self._shown_per_vpp, LEAST_VPP, most_vpp)

    def _set_offset(self, text: str) -> None:
        most_v = PEAK_V - self.wave.vpp / 2
        self.wave.offset_v = self.clamp(float(text) / self.wave.shown_per_volt, -most_v, most_v)

    def _apply_square(self, text: str) -> None:
        hz, amplitude, offset = text.split(",")
        self.wave.shape, self.wave.hz, self.wave.duty_percent, self.wave.on = "SQU", float(hz), 50.0, True
        self._stop_modulating()
        self._set_amplitude(amplitude)
        self._set_offset(offset)


class Keysight33220A(Keysight33500B):
    identity = "Agilent Technologies,33220A,EMULATED,1.0"
    source, output = "", "OUTPut"
    modulations = ("AM", "FM", "PM", "FSKey", "PWM", "SWEep", "BURSt")
    duty_range = 20.0, 80.0


class RigolDG1000Z(Keysight33500B):
    identity = "Rigol Technologies,DG1032Z,EMULATED,1.0"
    modulations = ("MOD", "SWEep", "BURSt")
    default_vpp = 10.0
    number_format = "{:.6E}"
    flag_words = "OFF", "ON"


class SiglentSDG(ValveDrive):
    """Clamps silently, ignores what it does not know, and has no error queue."""

    SHAPES = (("SINE", "SIN"), ("SQUARE", "SQU"), ("RAMP", "RAMP"), ("DC", "DC"))

    def __init__(self) -> None:
        self.wave = Wave(4.0, math.inf)
        self.modulations = dict.fromkeys(("MDWV", "SWWV", "BTWV"), "OFF")

    def respond(self, command: str) -> str:
        header, _, arguments = command.strip().upper().partition(" ")
        if header in ("*IDN?", "*OPC?"):
            return "1\n" if header == "*OPC?" else "Siglent Technologies,SDG2042X,EMULATED,1.0\n"
        name = header.removeprefix("C1:").removesuffix("?")
        if not header.startswith("C1:") or name not in ("OUTP", "BSWV", *self.modulations):
            return ""
        if header.endswith("?"):
            return f"C1:{name} {self._report(name)}\n"
        words = arguments.split(",")
        if name == "OUTP" and words[0] in ("ON", "OFF"):
            self.wave.on = words.pop(0) == "ON"
        for key, value in zip(words[::2], words[1::2], strict=False):
            with contextlib.suppress(ValueError, KeyError):
                self._set(name, key, value)
        return ""

    def _set(self, name: str, key: str, value: str) -> None:
        wave = self.wave
        match name, key:
            case "OUTP", "LOAD":
                wave.load_ohm = math.inf if value == "HZ" else max(float(value), OUTPUT_OHM)
            case "BSWV", "WVTP":
                wave.shape = dict(self.SHAPES)[value]
            case "BSWV", "FRQ":
                wave.hz = min(max(float(value), 1e-6), 2.5e7)
            case "BSWV", "DUTY" if wave.shape == "SQU":
                wave.duty_percent = min(max(float(value), 0.001), 99.999)
            case "BSWV", "AMP":
                most_vpp = 2 * (PEAK_V - abs(wave.offset_v))
                wave.vpp = min(max(float(value) / wave.shown_per_volt, LEAST_VPP), most_vpp)
            case "BSWV", "OFST":
                most_v = PEAK_V - wave.vpp / 2
                wave.offset_v = min(max(float(value) / wave.shown_per_volt, -most_v), most_v)
            case _, "STATE" if name in self.modulations:
                self.modulations[name] = value

    def _report(self, name: str) -> str:
        wave = self.wave
        if name == "OUTP":
            load = "HZ" if math.isinf(wave.load_ohm) else f"{wave.load_ohm:g}"
            return f"{'ON' if wave.on else 'OFF'},LOAD,{load},PLRT,NOR"
        if name != "BSWV":
            return f"STATE,{self.modulations[name]}"
        shape = next(word for word, short in self.SHAPES if short == wave.shape)
        vpp, offset_v = wave.vpp * wave.shown_per_volt, wave.offset_v * wave.shown_per_volt
        duty = f",DUTY,{wave.duty_percent:g}" if wave.shape == "SQU" else ""
        return (
            f"WVTP,{shape},FRQ,{wave.hz:g}HZ,PERI,{1 / wave.hz:g}S,AMP,{vpp:g}V,OFST,{offset_v:g}V,"
            f"HLEV,{offset_v + vpp / 2:g}V,LLEV,{offset_v - vpp / 2:g}V,PHSE,0{duty}"
        )
