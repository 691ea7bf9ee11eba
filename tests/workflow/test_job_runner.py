import numpy as np
import pytest

import landlens

IMAGE = np.arange(5 * 20 * 20, dtype=np.uint16).reshape(5, 20, 20)


def test_run_job_issues_notes_as_warnings_at_the_caller():
    with pytest.warns(landlens.LandlensWarning, match="Select others with `bands`") as records:
        result = landlens.restore(IMAGE)
    records = [record for record in records if record.category is landlens.LandlensWarning]
    assert [str(record.message) for record in records] == result.notes
    assert records[0].filename == __file__


def test_run_job_suggests_misspelt_keyword():
    with pytest.raises(TypeError, match=r"'dehase'\. Did you mean 'dehaze'"):
        landlens.restore(IMAGE, dehase=True)


@pytest.mark.parametrize("name", ["workers", "block_size"])
def test_run_job_validates_options_before_opening_inputs(name):
    with pytest.raises(landlens.InputError, match=f"`{name}` must be in") as error:
        landlens.restore("absent.tif", **{name: 0})
    assert error.value.parameter == name


def test_run_job_requires_overwrite_to_replace_result(tmp_path):
    landlens.restore(IMAGE, tmp_path)
    with pytest.raises(landlens.OutputError, match="`overwrite=True`"):
        landlens.restore(IMAGE, tmp_path, enhance=True)
    assert landlens.restore(IMAGE, tmp_path, enhance=True, overwrite=True).settings["enhance"]
