"""No command loses an input, an earlier output or its own result to a bad path."""

import errno
import os
import shutil
import tempfile

import pytest

from powerctl import tables
from powerctl.cli.outputs import check_outputs
from powerctl.studies import frontier

GAINS = "-101,-112\n-118,-103\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "gains.csv").write_text(GAINS)
    (tmp_path / "values.csv").write_text("1\n2\n")
    (tmp_path / "link.csv").symlink_to("gains.csv")
    return tmp_path


def failing(code):
    def fail(*_, **__):
        raise OSError(code, os.strerror(code))

    return fail


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("solve gains.csv --csv gains.csv", "would overwrite the input"),
        ("solve gains.csv --save link.csv", "would overwrite the input"),
        ("solve link.csv --out gains.csv", "would overwrite the input"),
        ("solve gains.csv --bits values.csv --csv values.csv", "would overwrite the input"),
        ("solve gains.csv --max-power-dbm values.csv --csv values.csv", "would overwrite the input"),
        ("compare gains.csv --downlink --ap-power values.csv --csv values.csv", "would overwrite the input"),
        ("train gains.csv --csv gains.csv", "would overwrite the input"),
        ("solve --csv a --save ./a", "both name"),
        ("solve --csv gains.csv/x.csv", "Not a directory"),
        ("compare --csv nowhere/x.csv", "No such file"),
        ("solve --save .", "Is a directory"),
        ("study --out gains.csv", "can't write to the folder"),
    ],
)
def test_a_bad_output_is_refused_before_any_work(powerctl, folder, arguments, message):
    status, out, err = powerctl(*arguments.split())
    assert (status, out) == (2, "") and message in err
    assert {path.name: path.read_text() for path in folder.iterdir()} == {
        "gains.csv": GAINS,
        "link.csv": GAINS,
        "values.csv": "1\n2\n",
    }


@pytest.mark.parametrize("code", [errno.EROFS, errno.ENOSPC])
@pytest.mark.parametrize("arguments", ["study --out .", "solve --csv x.csv"])
def test_a_read_only_or_full_disk_is_found_first(powerctl, monkeypatch, arguments, code):
    monkeypatch.setattr(tempfile, "TemporaryFile", failing(code))
    status, out, err = powerctl(*arguments.split())
    assert (status, out) == (2, "") and os.strerror(code) in err


def test_a_folder_of_data_is_protected_but_takes_outputs(folder):
    (folder / "raw").mkdir()
    (folder / "raw/train-labels").write_text("labels")
    with pytest.raises(ValueError, match="would overwrite the input"):
        check_outputs({"--csv": folder / "raw/train-labels"}, [folder])
    check_outputs({"--csv": folder / "values.csv"}, [folder])


@pytest.mark.parametrize("command", ["solve", "compare --backend native --problem max-rounds"])
def test_a_disk_that_fills_up_loses_neither_the_result_nor_the_old_file(
    powerctl, monkeypatch, folder, command
):
    monkeypatch.setattr(tables, "_inert", failing(errno.ENOSPC))
    status, out, err = powerctl(*command.split(), "--csv", "values.csv")
    assert status == 2 and "optimal" in out and "No space left on device: 'values.csv'" in err
    assert (folder / "values.csv").read_text() == "1\n2\n" and len(list(folder.iterdir())) == 3


def test_a_study_prints_the_tables_that_it_cannot_write(powerctl, monkeypatch, folder):
    monkeypatch.setattr(
        frontier, "run", lambda out, seed: [tables.write_csv(out / "a.csv", [{"rounds": 37}])]
    )
    assert powerctl("study", "frontier")[:2] == (0, "results/a.csv\n")
    assert (folder / "results/a.csv").read_text() == "rounds\n37\n"
    monkeypatch.setattr(shutil, "copyfile", failing(errno.ENOSPC))
    status, out, err = powerctl("study", "frontier")
    assert status == 2 and "rounds\n37" in out and "No space left" in err
