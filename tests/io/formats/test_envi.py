import numpy as np
import pytest

from landlens import InputError, open_source
from tests.helpers import generate_texture, write_raster


def test_open_source_applies_bad_band_list_and_reflectance_scale_factor(tmp_path):
    cube = generate_texture((4, 80, 100)).astype(np.int16)
    path = write_raster(tmp_path / "cube.img", cube, driver="ENVI")
    with path.with_suffix(".hdr").open("a") as header:
        header.write("bbl = {1.0, 0.0,\n 1, 1}\nreflectance scale factor = 10000.0\n")
    path.with_suffix(".img.aux.xml").unlink(missing_ok=True)
    np.testing.assert_allclose(open_source(path).read().values, cube[[0, 2, 3]] / 1e4, rtol=1e-6)
    assert open_source(path, bands="1-4").band_count == 4


def write_cube(directory, fields, encoding="utf-8"):
    np.arange(1, 129, dtype="<i2").tofile(directory / "cube.img")
    layout = "ENVI\nsamples = 8\nlines = 8\nbands = 2\ndata type = 2\ninterleave = bsq\n"
    (directory / "cube.hdr").write_text(f"{layout}byte order = 0\n{fields}\n", encoding)
    return directory / "cube.hdr"


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize(
    "fields",
    ["band names = {0.45 µm,\n 0.55 µm}", "wavelength units = µm\nwavelength = {0.45, 0.55}"],
)
def test_open_source_decodes_micro_sign(tmp_path, fields, encoding):
    source = open_source(
        write_cube(tmp_path, f"{fields}\nreflectance scale factor = 100", encoding)
    )
    assert [band.wavelength_nm for band in source.bands] == [450, 550]
    assert source.read().values[1, -1, -1] == pytest.approx(1.28)


def test_open_source_names_utf16_as_the_cause(tmp_path):
    with pytest.raises(InputError, match="is UTF-16 text"):
        open_source(write_cube(tmp_path, "", "utf-16"))


@pytest.mark.parametrize(
    ("unit", "values", "expected"),
    [
        ("Index", "1, 2", [None, None]),
        ("Unknown", "1, 2", [None, None]),
        ("Unknown", "400, 500", [400, 500]),
        ("Wavenumber", "25000, 20000", [400, 500]),
        ("Angstroms", "4000, 5000", [400, 500]),
    ],
)
def test_open_source_converts_wavelength_units(tmp_path, unit, values, expected):
    header = write_cube(tmp_path, f"wavelength units = {unit}\nwavelength = {{{values}}}")
    assert [band.wavelength_nm for band in open_source(header).bands] == expected
