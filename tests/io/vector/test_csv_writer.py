import csv

import numpy as np

from landlens.io.vector.csv_writer import write_csv


def test_write_csv_escapes_formulas(tmp_path):
    write_csv(tmp_path / "a.csv", {"=name": ["@x", " +1", "a,b"], "n": [-1, np.nan, 2.5]})
    write_csv(tmp_path / "a.csv", {"=name": ["地"], "n": [None]}, append=True)
    lines = (tmp_path / "a.csv").read_text(encoding="utf-8").splitlines()
    assert lines == ["\ufeff'=name,n", "'@x,-1", "' +1,", '"a,b",2.5', "地,"]


def test_write_csv_quotes_ids_without_changing_them(tmp_path):
    ids = ["007", "1E5", "3-4", "330106001002003004005", "TRUE", "Mar-1", 'a"\n']
    write_csv(tmp_path / "a.csv", {"id": ids, "n": np.arange(len(ids))})
    with (tmp_path / "a.csv").open(encoding="utf-8-sig", newline="") as stream:
        next(stream)
        rows = list(csv.reader(stream, quoting=csv.QUOTE_NONNUMERIC))
    assert rows == [[text, index] for index, text in enumerate(ids)]
