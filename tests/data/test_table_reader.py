import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from labctl.tables import files, read_curves, read_table
from labctl_drivers.errors import Refusal

ROWS = [(0.5, 1200.25), (1.5, -3.0), (2.5, 0.125), (3.5, 7.0), (4.5, 2500.5)]


def body(pattern, old=".", new="."):
    return "".join(pattern.format(*row).replace(old, new) for row in ROWS)


PLAIN = body("{},{}\n")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    def save(text, encoding="utf-8"):
        path = tmp_path_factory.getbasetemp() / "sweep.csv"
        path.write_bytes(text.encode(encoding))
        return path

    return save


@pytest.mark.parametrize(
    ("text", "names"),
    [
        (PLAIN, None),
        ("\ufeffU,P\r\n" + body("{},{}\r\n"), "U,P"),
        ("U,P\r" + body("{},{}\r"), "U,P"),
        ("U;P;\n" + body("{};{};\n", ".", ","), "U,P"),
        (body("{}\t{}\n", ".", ","), None),
        (body("  {}   {}\n", ".", ","), None),
        ("U (V)  P (mW)\n" + body("{} {:e}\n"), "U (V),P (mW)"),
        ("# made today\n# U P\n" + body("{},{}\n"), "U,P"),
        ("% U,P\n" + body("{} {}\n"), "U,P"),
        ("Meter PM1\nWavelength,633\nRange,auto\n\nU,P\nV,mW\n" + PLAIN + "End of data\n", "U,P"),
        ("Wavelength,633\n" + PLAIN, None),
        ("U,P\n-,-\n" + PLAIN, "U,P"),
        ("sep=;\nU;P\n" + body("{};{}\n"), "U,P"),
        ("U,P\n" + body('"{}","{:,}"\n'), "U,P"),
        ("U,P\n" + body("{} V,{}mW\n", "-", "−"), "U,P"),
        ("U,P\n\n" + PLAIN.replace("2.5,", ",\nU,P\n# paused\n2.5,") + "Total,3704.875\n,\n", "U,P"),
    ],
)
def test_ways_to_write_one_table(saved, text, names):
    table = read_table(saved(text))
    assert np.transpose([column.numbers() for column in table.columns]).tolist() == list(map(list, ROWS))
    assert (",".join(c.header for c in table.columns) if table.has_header else None) == names


@given(
    st.lists(st.tuples(*[st.floats(-1e12, 1e12)] * 3), min_size=2, max_size=8),
    st.sampled_from([",.", ";.", ";,", "\t.", " .", "|."]),
)
def test_numbers_survive_any_dialect(saved, rows, dialect):
    lines = [dialect[0].join(repr(value).replace(".", dialect[1]) for value in row) for row in rows]
    table = read_table(saved("\n".join([dialect[0].join("abc"), *lines])))
    assert list(zip(*(column.numbers() for column in table.columns), strict=True)) == rows


@given(
    st.lists(st.sampled_from(["number", "word", "date"]), min_size=1, max_size=4),
    st.sampled_from([[], ["Sweep of the valve"], ["Model,PM1", "Gain:,3", "Range,auto", ""], ["# today"]]),
    st.sampled_from([[], [""], ["mW,mW,mW,mW,mW,mW"]]),
    st.sampled_from([[], ["End of data"], ["Total,1,1,1,1,1"], ["", "[Extended]", "Gain:,3"]]),
    st.sampled_from(",;\t"),
    st.booleans(),
)
def test_a_table_is_found_among_any_margins(saved, kinds, preamble, units, footer, delimiter, is_padded):
    cell = {"number": "{}.5", "word": "glass", "date": "2020-01-1{}"}
    kinds = [*kinds, "number", "number"]
    names = list("PQRSTU"[: len(kinds)])
    rows = [",".join(cell[kind].format(n) for kind in kinds) for n in range(9)]
    lines = [line.split(",")[: len(kinds)] for line in [*preamble, ",".join(names), *units, *rows, *footer]]
    lines = [cells + [""] * (len(kinds) - len(cells)) * is_padded for cells in lines]
    table = read_table(saved("\n".join(map(delimiter.join, lines))))
    assert [column.header for column in table.columns] == names
    assert table.columns[-1].numbers().tolist() == [n + 0.5 for n in range(9)]


@given(st.text('019.,;\t "#e-a\n', max_size=60))
def test_any_text_is_read_or_refused_with_its_cause(saved, text):
    try:
        table = read_table(saved(text))
    except Refusal as error:
        assert "sweep.csv" in str(error)
        assert "corrupt" not in str(error)
    else:
        assert {len(column.parsed.values) for column in table.columns} == {len(table)}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("a;b\n1.234;0,5\n", 1234),
        ("a;b\n1,234;0,5\n", 1.234),
        ('a,b\n"1,234",0.5\n', 1234),
        ("a;b\n1.234;1.000.025\n", 1234),
        ("a b\n1.234 7\n", 1.234),
    ],
)
def test_the_other_columns_settle_a_doubtful_separator(saved, text, value):
    assert read_table(saved(text)).columns[0].numbers().tolist() == [value]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("U,P\n", "no rows"),
        ("U,P\n" + PLAIN + "5.5", "line 7: 1 cells"),
        ("U,P\n" + PLAIN + '5.5,"1\n6,2\n', "line 7: a quotation mark"),
        ("U,P\n" + body("{},{}\n", ".", ","), "decimal commas"),
        ("U,P\nabout 1,2\n" + PLAIN, "line 2, column 1 .*'about 1' is not a number"),
        ("U,P\n" + body("{},{} mW\n") + "6,3 µW\n", "line 7, .*another unit"),
        ("U,P\n" + PLAIN + "6,1O\n", "line 7"),
        ("U,P\n" + PLAIN + "6,1_0\n", "line 7"),
        ("U\tP\n1\t1,234\n2\t2,345\n", "in doubt"),
        ("1;987\n2;1.006\n3;1.120\n", "line 2.*in doubt"),
        ("U,P,Q\n" + body("{0},{1},{1}\n"), "--x and --y"),
    ],
)
def test_refusals_name_the_cause(saved, text, message):
    with pytest.raises(Refusal, match=message):
        read_curves(saved(text))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("names", ["U,P (µW)", "Tensão,Potência", "T (°C),Größe", "Å,cm² ±", "a – b,“c” €"])
@pytest.mark.parametrize("repeats", [1, 200])
def test_windows_text(saved, encoding, names, repeats):
    table = read_table(saved(f"{names}\n{PLAIN * repeats}", encoding))
    assert ",".join(column.header for column in table.columns) == names


@pytest.mark.parametrize("header", ["class,400,410,420", ",400,410,420", "0,1,2,3"])
def test_numbers_as_names(saved, header):
    table = read_table(saved(header + "\n" + "a,0.1,0.5,0.2\nb,0.3,0.1,0.2\n" * 3))
    assert [column.header for column in table.columns] == header.split(",")


def test_data_that_count_are_no_header(saved):
    assert not read_table(saved("0,1,2,a\n" + "1,1,0,b\n2,0,1,a\n" * 3)).has_header


def test_row_names_of_r(saved):
    table = read_table(saved('"U" "P"\n"1" 0.5 3\n"2" 0.7 4\n'))
    assert table.column("P", "--y").numbers().tolist() == [3, 4]


def test_workbook_with_notes_margin_and_gap(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Taken on Monday"])
    sheet = book.create_sheet("sweep")
    for row in [
        ("Title",),
        (),
        ("U", "P"),
        (1.234, "0,5"),
        (2.345, None),
        (3.456, "#DIV/0!"),
        (4.567, "2,5"),
    ]:
        sheet.append([None, *row])
    book.save(path := tmp_path / "book.xlsx")
    np.testing.assert_equal(read_curves(path), ([1.234, 2.345, 3.456, 4.567], [0.5, np.nan, np.nan, 2.5]))
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(Refusal, match=r"book\.xlsx is cut"):
        read_table(path)


def test_the_swept_column_is_x_wherever_it_stands(saved):
    text = ",P,gain,U\n" + "".join(f"{i},{y},1,{x}\n" for i, (x, y) in enumerate(ROWS))
    np.testing.assert_equal(read_curves(saved(text)), tuple(np.transpose(ROWS)))


def test_curves_in_numpy_files(tmp_path):
    x, y = np.transpose(ROWS)
    np.save(tmp_path / "rows.npy", [x, y])
    np.save(tmp_path / "columns.npy", ROWS)
    np.savez(tmp_path / "named.npz", y=y, x=x, wavelength=633)
    for path in tmp_path.iterdir():
        np.testing.assert_equal(read_curves(path), (x, y))
    np.savez(tmp_path / "objects.npz", x=np.array([{}, {}]))
    with pytest.raises(Refusal, match="Python objects"):
        read_curves(tmp_path / "objects.npz")


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_ROWS", "MAX_COLUMNS", "MAX_CELLS"])
def test_limits(saved, monkeypatch, limit):
    monkeypatch.setattr(files, limit, 1)
    with pytest.raises(Refusal, match="limit"):
        read_table(saved(PLAIN))
