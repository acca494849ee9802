"""Files in the forms that instruments and other programs save."""

import io
import struct

import h5py
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat
from scipy.sparse import csc_matrix

from labctl.data import load, read_features
from labctl.tables import read_curves, read_table
from labctl.tables.pictures import read_picture
from labctl_drivers.errors import Refusal

X = np.arange(12) / 4
Y = np.tanh(X).round(4)
LABVIEW = (
    "LabVIEW Measurement\t\nSeparator\tTab\n***End_of_Header***\t\n\t\nX0\t0,0E+0\t\nDelta_X\t2,5E-1\t\n"
)
SETTINGS = "".join(f"Setting {letter},{n}\n" for n, letter in enumerate("abcdefghijklmnopqrstuvwxyz"))


def rows(pattern, decimal="."):
    return "".join(
        pattern.format(x, y, n).replace(".", decimal) for n, (x, y) in enumerate(zip(X, Y, strict=True))
    )


@pytest.fixture
def saved(tmp_path):
    def save(content, name="file.txt"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


CURVES = {
    "start and increment": (
        "CH1,CH2,Start,Increment,\nVolt,Volt,0,2.5e-01\n" + rows("{1},{2},\n"),
        {"y": "CH1"},
    ),
    "with a sequence": ("X,CH1,Start,Increment,\nSequence,Volt,0,0.25\n" + rows("{2},{1},\n"), {}),
    "LabVIEW": (LABVIEW + "X_Value\tDrive\tLight\tComment\n" + rows("\t{}\t{}\n", ","), {}),
    "LabVIEW's time base": (LABVIEW + "X_Value\tLight\tComment\n" + rows("\t{1}\n", ","), {}),
    "LabVIEW's own times": (LABVIEW + "X_Value\tLight\tComment\n" + rows("{}\t{}\n", ","), {}),
    "a seldom remark": ("U,P,Note\n" + rows("{},{}\n").replace("\n", ",warm\n", 1), {}),
    "names in a comment": (
        "# Grey level\tLight [a u]:\n" + rows("{}\t{}\n"),
        {"x": "Grey level", "y": "Light"},
    ),
    "aligned names": ("Grey level    Mean light\n" + rows("{}   {}\n"), {"y": "mean light"}),
    "units in words": ("Time,Ch1\nsecond,Volt\n" + rows("{},{}\n"), {"y": "Ch1"}),
    "settings and no header": ("Meter,PM1\n" + SETTINGS + rows("{},{}\n") * 3, {}),
    "settings below": ("U,P\n" + rows("{},{}\n") + "\n[Extended]\n" + SETTINGS, {"x": "U"}),
    "a remark of two lines": ("U,P,Note\n" + rows("{},{},\n").replace(",\n", ',"a,\nb"\n', 1), {}),
    "typed remarks": ("U,P\n" + rows("{},{}\n").replace("\n", " # ND 2, then 3\n", 2), {"y": "P"}),
    "typed remarks after spaces": (rows("{} {}  # 2nd try\n"), {}),
    "typed remarks after tabs": ("U\tP\n" + rows("{}\t{}\n").replace("\n", "\t# warm\n", 9), {"y": "P"}),
    "a ruled header": ("| U | P |\n|---|---|\n" + rows("| {} | {} |\n"), {}),
    "ARFF with strings": (
        "@relation r\n@attribute who string\n@attribute 'U in' real\n@attribute P real\n@data\n"
        + rows("'é, e',{},{}\n"),
        {"x": "U in"},
    ),
    "ARFF with tabs": ("@relation r\n@attribute U real\n@attribute P real\n@data\n" + rows("{}\t{}\n"), {}),
    "Fortran": (rows("  {}D+00  {}D+00\n"), {}),
    "a reading called input": ("Time,Input power\n" + rows("{},{}\n"), {}),
    "settings at the side": ("Record Length,12," + rows(",,{},{}\n")[2:], {}),
    "rows for columns": (",".join(map(str, X)) + "\n" + ",".join(map(str, Y)), {}),
    "y before x, named after a word": (
        "Certified  Values\nb1 = 2.5  0.1\n\nData:   y      x\n" + rows("  {1}  {0}\n"),
        {},
    ),
    "aligned names above tabs": ("Mean light    Grey level\n" + rows("{1}\t{0}\n"), {"x": "Grey level"}),
    "R's named rows": ("P,U\n" + rows("lens{2},{1},{0}\n"), {"x": "U"}),
    "settings between two headers": (
        'Channel,CH1,CH2\n"Gain = ",10,1\n"Offset = ",0,2\n"Delay = ",1,1\n\nt,A,B\n' + rows("{},{},{}\n"),
        {"x": "t", "y": "A"},
    ),
    "wavelengths as names": ("U,633nm,532nm\n" + rows("{},{},{}\n"), {"x": "U", "y": "633nm"}),
    "names, units and comments": ("U\tP\nV\tmW\nset\tmeasured\n" + rows("{}\t{}\n"), {"y": "P"}),
    "commas and tabs": ("U,\tP\n" + rows("{},\t{}\n"), {"y": "P"}),
    "semicolons and tabs": ("U\t;\tP\n" + rows("{}\t;\t{}\n", ","), {"y": "P"}),
    "tabs and spaces": ("U\tP\tQ\n" + rows("{}\t{}  {}\n"), {"x": "U", "y": "P"}),
    "a comma in a unit": ("U (V,rms),P,Q\n" + rows("{},{},{}\n"), {"x": "U", "y": "P"}),
    "a comma in a name": ("U, set,P,Q\n" + rows("{},{},{}\n"), {"x": 1, "y": "P"}),
    "units after an empty line": ("U,P\n\nV,mW\n\n" + rows("{},{}\n"), {"y": "P"}),
    "a setting in the first column": ("Settings\tU\tP\nmode=fast" + rows("\t{}\t{}\n"), {}),
    "a log that ends in gaps": (
        "When,U,P\n" + rows("2020-01-01 10:{2:02},{0},{1}\n") + rows("2020-01-01 11:{2:02},,\n") * 3,
        {"x": "U", "y": "P"},
    ),
    "spaces in cells": ("name,U,P\n" + rows("Sample {2} ab,{0},{1}\n"), {}),
}


@pytest.mark.parametrize("kind", CURVES)
def test_curves(saved, kind):
    text, columns = CURVES[kind]
    x, y = read_curves(saved(text, "file.xls"), **columns)
    np.testing.assert_equal((x[: len(X)], y[: len(X)]), (X, Y))


@given(*[st.lists(st.integers(1, 3), min_size=2, max_size=2)] * 2, st.sampled_from(["", "# "]))
def test_tabs_that_line_up_a_table_shift_no_name(tmp_path_factory, in_header, in_rows, comment):
    def line(cells, tabs):
        return "".join(cell + "\t" * count for cell, count in zip(cells, [*tabs, 0], strict=True)) + "\n"

    path = tmp_path_factory.getbasetemp() / "lined-up.txt"
    path.write_text(comment + line("UPQ", in_header) + rows(line(["{}"] * 3, in_rows)))
    table = read_table(path)
    np.testing.assert_equal([table.column(name, "--y").numbers() for name in "UPQ"], [X, Y, range(len(X))])


def test_an_index_and_an_empty_column_shift_no_name(saved):
    table = read_table(saved(pd.DataFrame({"U": X, "P": Y, "Note": None}).to_csv(sep="\t")))
    np.testing.assert_equal(table.column("P", "--y").numbers(), Y)


def test_readings_alone_are_set_against_their_index(saved, tmp_path):
    np.save(tmp_path / "y.npy", Y)
    for path in (tmp_path / "y.npy", saved("Power\n" + rows("{1}\n"))):
        np.testing.assert_equal(read_curves(path), (range(len(Y)), Y))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (rows("Drive: {0} Vpp\tgo\n{0}\t{1}\t{2}\n"), "line 3 is text between the rows"),
        ("U,P\n" + rows("{},{}\n") + "\nI,Q,R\n" + rows("{},{},{}\n"), "several tables"),
        ("U,P,Q\n1,2\n" + rows("{},{},{}\n"), "line 2: 2 cells.*value may be missing"),
        ("U,P,Q\n" + rows("{},{},{}\n") + "3,", "last line, so the file may be cut"),
        ("U,P\n(1.5),(2.0)\n(1.0),(1.0)\n" + rows("{},{}\n"), "line 2.*is not a number"),
        ("1.5-,2.0-\n" + rows("{},{}\n"), "line 1.*is not a number"),
        ("Lens,U,P\nflint,over,over\n" + rows("flint,{},{}\n"), "line 2.*is not a number"),
        ("U,P\n" + rows("{},\n"), "two columns of numbers"),
        (b"SIMPLE  =" + bytes(3000), "a FITS file"),
        (b"\xd0\xcf\x11\xe0" + bytes(500), "old Excel"),
        ('{"x": [1, 2]}', "a JSON file"),
        (np.random.default_rng(0).bytes(900), "a binary file"),
        ("@relation r\n@attribute a real\n@attribute b real\n@data\n{0 1, 1 2}\n", "ARFF"),
    ],
    ids=range(13),
)
def test_a_refusal_names_the_true_cause(saved, content, message):
    with pytest.raises(Refusal, match=message):
        read_curves(saved(content))


def test_matlab_and_hdf5(tmp_path):
    savemat(tmp_path / "plain.mat", {"light": Y, "volts": X, "note": "text", "gain": 2})
    savemat(tmp_path / "v4.mat", {"light": Y, "volts": X}, format="4")
    savemat(tmp_path / "struct.mat", {"sweep": {"volts": X, "light": Y}})
    image = np.arange(120).reshape(10, 12)
    with h5py.File(tmp_path / "sweep.h5", "w") as file, h5py.File(tmp_path / "v73.mat", "w") as v73:
        file["run/volts"], file["run/light"], v73["image"] = X, Y, image.T
        v73["image"].attrs["MATLAB_class"] = "double"
    for name in ("plain.mat", "v4.mat", "struct.mat", "sweep.h5"):
        np.testing.assert_equal(read_curves(tmp_path / name), (X, Y))
    np.savetxt(tmp_path / "image.csv", image + 0.5, delimiter=",")
    np.testing.assert_equal(read_picture(tmp_path / "v73.mat"), image)
    np.testing.assert_equal(read_picture(tmp_path / "image.csv"), image + 0.5)
    savemat(tmp_path / "unclear.mat", {"a": Y, "b": X**2})
    with pytest.raises(Refusal, match="--x and --y"):
        read_curves(tmp_path / "unclear.mat")


def test_a_matlab_object_hides_neither_the_arrays_beside_it_nor_their_size(tmp_path):
    def element(kind, content):
        return struct.pack("<II", kind, len(content)) + content + bytes(-len(content) % 8)

    savemat(path := tmp_path / "sweep.mat", {"volts": X, "light": Y})
    savemat(reference := io.BytesIO(), {"r": np.arange(6, dtype=np.uint32)})
    names = b"".join(element(1, name) for name in (b"note", b"MCOS", b"string"))
    opaque = element(14, element(6, struct.pack("<II", 17, 0)) + names + reference.getvalue()[128:])
    path.write_bytes(path.read_bytes() + opaque)
    np.testing.assert_equal(read_curves(path), (X, Y))
    savemat(path, {"huge": csc_matrix((20_000, 20_000))})
    path.write_bytes(path.read_bytes() + opaque)
    with pytest.raises(Refusal, match="3,200,000,000 bytes; the limit"):
        read_curves(path)


def test_a_hash_in_a_cell_is_no_remark(saved):
    cells = ["# 3", "#ff0000", "lens # two", "#N/A"]
    table = read_table(saved("U\tKind\n" + "".join(f"{n}\t{cell}\n" for n, cell in enumerate(cells * 3))))
    assert table.columns[1].distinct[0] == cells


def test_a_setting_beside_the_first_row_does_not_make_it_a_header(saved):
    table = read_table(saved("Record Length,2500,,1.5,0.5\n" + rows(",,,{},{}\n")))
    assert (table.has_header, len(table)) == (False, 13)


def test_the_header_of_pandas_above_words_and_an_index(saved):
    table = read_table(saved(pd.DataFrame({"lens": ["a", "b"] * 3, "coat": ["c", "d", "e"] * 2}).to_csv()))
    assert ([column.header for column in table.columns], len(table)) == (["", "lens", "coat"], 6)


def test_lines_of_thousands_of_long_numbers(saved):
    values = np.random.default_rng(0).normal(size=(4, 8000))
    table = read_table(saved(pd.DataFrame(values).add_prefix("pixel").to_csv(index=False)))
    np.testing.assert_equal(table.columns[-1].numbers(), values[:, -1])


def test_one_data_set_in_every_format(saved, tmp_path):
    from sklearn.datasets import dump_svmlight_file

    x, y = np.random.default_rng(0).random((30, 3)).round(3), np.arange(30) % 2
    x[:2, 2] = 0
    frame = pd.DataFrame(x, columns=list("abc")).assign(label=y)
    attributes = "".join(f"@attribute '{name}' real\n" for name in "abc") + "@attribute class { 0, 1}\n"
    saved(f"% made up\n@RELATION toy\n{attributes}@data\n{frame.to_csv(index=False, header=False)}", "a.arff")
    dump_svmlight_file(x, y, str(tmp_path / "a.libsvm"), zero_based=False)
    savemat(tmp_path / "a.mat", {"X": x.T, "y": np.array(list(map(str, y)), object)})
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["data"], file["labels"] = x, y
    for name in ("a.arff", "a.libsvm", "a.mat", "a.h5"):
        assert load(tmp_path / name).checksum == load((x, y)).checksum, name
    rows_without_the_last = read_features(saved("1 1:0.5\n0 2:0.25\n"), load(tmp_path / "a.libsvm").schema)
    assert rows_without_the_last.tolist() == [[0.5, 0, 0], [0, 0.25, 0]]


def test_a_code_in_the_first_row_does_not_make_it_a_header(saved):
    body = "1,0,-0.398,K/7836\n" + "".join(f"{n},{n % 2},0.{n},{29803 + n}\n" for n in range(2, 12))
    assert (len(read_table(saved("Row,Passed,Size,Code\n" + body))), len(read_table(saved(body)))) == (11, 11)


@pytest.mark.parametrize(
    ("separator", "decimal"), [(",", "."), (",", ","), (";", ","), (" ", "."), ("\t", ",")]
)
def test_long_columns_are_read_exactly_and_checked_to_the_end(saved, separator, decimal):
    values = np.random.default_rng(0).normal(size=(1500, 2))
    text = pd.DataFrame(values, columns=["a", "b"]).to_csv(index=False, sep=separator, decimal=decimal)
    table = read_table(saved(f"{text}# paused\nNA{separator}1\n2{separator}1O\n"))
    np.testing.assert_equal(table.columns[0].numbers(), [*values[:, 0], np.nan, 2])
    with pytest.raises(Refusal, match="line 1504, column 2"):
        table.columns[1].numbers()


def test_thousands_that_come_late_are_not_decimals(saved):
    text = "n;p\n" + "".join(f"{n:,};0,5\n".replace(",", ".", n > 999) for n in range(1200))
    assert read_table(saved(text)).columns[0].numbers().tolist() == list(range(1200))
