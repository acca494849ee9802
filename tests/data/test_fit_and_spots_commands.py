import json

import cv2
import numpy as np
import pytest

from labctl.cli import main
from labctl.tables import read_curves


@pytest.fixture
def run(capsys):
    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as stop:
            main([*map(str, arguments), "--json"])
        printed = capsys.readouterr()
        assert stop.value.code == status, printed.err
        return printed.err if status else json.loads(printed.out)

    return run


@pytest.fixture
def sweep(tmp_path):
    x = np.linspace(0, 2, 81)
    columns = np.column_stack([x, np.sin(x), 2 * np.sin(x)])
    np.savetxt(tmp_path / "sweep.txt", columns, header="=U spot1 spot2", comments="")
    return tmp_path / "sweep.txt"


def test_fit_one_curve(run, sweep):
    result = run("fit", sweep, "--y", "spot2", "--x", 1, "--at", "0.5,1")
    assert result["branch"] == pytest.approx([0, np.pi / 2], abs=0.01)
    assert result["values"] == pytest.approx(2 * np.sin([0.5, 1]), abs=1e-3)
    assert "outside the measured range" in run("fit", sweep, "--at", 3, status=2)
    assert "--at takes numbers" in run("fit", sweep, "--at", "one", status=2)


def test_the_written_table_reads_back_and_is_never_overwritten(run, sweep, tmp_path):
    out = tmp_path / "table.csv"
    assert run("fit", sweep, "--out", out)["neurons"] == 2
    assert out.read_text().startswith("'=U,spot1,spot2\n")
    x, y = read_curves(out)
    assert y == pytest.approx(np.outer(np.sin(x), [1, 2]), abs=1e-3)
    assert "exists already" in run("fit", sweep, "--out", out, status=2)


def test_a_flat_file_is_refused_as_such(run, tmp_path):
    (tmp_path / "dark.csv").write_text("".join(f"{level},4\n" for level in range(20)))
    assert "dark.csv: the response is flat" in run("fit", tmp_path / "dark.csv", status=2)


def test_spots_in_a_colour_image(run, tmp_path):
    image = np.zeros((120, 160, 3), np.float32)
    image[20:101:20, 20:141:20, 2] = 5000
    path = tmp_path / "µ spots.png"
    path.write_bytes(cv2.imencode(".png", cv2.GaussianBlur(image, (0, 0), 2).astype(np.uint8))[1])
    result = run("spots", path)
    assert (result["count"], result["pitch_px"]) == (35, pytest.approx(20))
    path.write_bytes(path.read_bytes()[:200])
    assert "spots.png is cut" in run("spots", path, status=2)
