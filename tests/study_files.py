"""Run a study, and read back what it wrote."""

import csv

import numpy as np


def tables(study, out, **sizes):
    paths = study.run(out, **sizes)
    assert sorted(paths) == sorted(out.iterdir())
    assert any(path.read_bytes().startswith(b"\x89PNG") for path in paths)
    return {
        path.stem: list(csv.DictReader(path.read_text().splitlines()))
        for path in paths
        if path.suffix == ".csv"
    }


def column(rows, name, **where):
    return np.array([float(row[name]) for row in rows if where.items() <= row.items()])
