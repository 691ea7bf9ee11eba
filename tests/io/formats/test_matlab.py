import pickle

import h5py
import numpy as np
import pytest
from scipy.io import savemat

from landlens import InputError, open_source
from landlens.geometry.grid import Window

CUBE = np.arange(1, 9 * 14 * 5 + 1, dtype=np.uint16).reshape(9, 14, 5)


def save_version_73(path, variables):
    """Write MATLAB's 7.3 format: a text header, then HDF5 with the axes reversed."""
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values in variables.items():
            matlab_class = {"float64": "double", "float32": "single"}.get(values.dtype.name)
            stored = file.create_dataset(name, data=np.atleast_2d(values).T, compression="gzip")
            stored.attrs["MATLAB_class"] = np.bytes_(matlab_class or values.dtype.name)
    with path.open("r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


@pytest.mark.parametrize("save", [savemat, save_version_73])
def test_open_matlab_reads_cube_labels_and_wavelengths(tmp_path, save):
    path, labels = tmp_path / "数据 1.mat", (CUBE[..., 0] % 3).astype(np.uint8)
    save(path, {"HSI": CUBE, "TRLabel": labels, "wavelength": np.linspace(0.4, 0.8, 5)})
    cube = pickle.loads(pickle.dumps(open_source(path, bands="4,2")))
    values, valid = cube.read(window=Window(2, 3, 5, 6))
    assert valid.all()
    np.testing.assert_array_equal(values, np.moveaxis(CUBE[2:7, 3:9, [3, 1]], -1, 0))
    assert [band.wavelength_nm for band in cube.bands] == pytest.approx([700, 500])
    codes = open_source(f"{path}:trlabel", collar=False).read()
    assert codes.valid.all()
    np.testing.assert_array_equal(codes.values[0], labels)
    with pytest.raises(InputError, match=r"several images.*TRLabel \(9 x 14\)"):
        open_source(path, collar=False)
    with pytest.raises(InputError, match="no image named 'gt'"):
        open_source(f"{path}:gt")


@pytest.mark.parametrize("save", [savemat, save_version_73])
@pytest.mark.parametrize("fraction", [0, 0.1, 0.7])
def test_open_matlab_names_truncated_file(tmp_path, save, fraction):
    path = tmp_path / "cube.mat"
    save(path, {"cube": CUBE})
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * fraction)])
    with pytest.raises(InputError, match=r"cube\.mat (is corrupt|contains no image)"):
        open_source(path).read()
