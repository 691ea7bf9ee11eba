import json
import os
import sys

import numba.core.caching
import numpy as np
import pytest
import typer.core

import landlens
from landlens.cli import main
from landlens.numerics.jit import compile_kernel
from tests.helpers import UTM, run_cli, write_raster


def test_cli_ignores_unusable_proj_database(tmp_path, monkeypatch):
    path = write_raster(tmp_path / "a.tif", np.ones((1, 4, 4), np.uint8))
    (tmp_path / "proj.db").touch()
    monkeypatch.delenv("PROJ_DATA", raising=False)
    monkeypatch.setenv("PROJ_LIB", str(tmp_path))
    process = run_cli("info", path, "--json")
    assert (json.loads(process.stdout)[0]["crs"], process.stderr) == (str(UTM), "")


def test_main_reports_memory_error_in_one_line_and_keeps_patterns(monkeypatch):
    def raise_memory_error(file, **arguments):
        assert file == "*"
        raise MemoryError

    monkeypatch.setitem(vars(landlens), "info", raise_memory_error)
    monkeypatch.setattr(sys, "argv", ["landlens", "info", "*"])
    monkeypatch.setattr(typer.core, "os", type("Windows", (), {**vars(os), "name": "nt"}))
    monkeypatch.setattr("gc.set_threshold", lambda threshold: None)
    with pytest.raises(SystemExit, match=r"^Error: Out of memory[^\n]*$"):
        main()


def test_compile_kernel_needs_no_writable_cache(monkeypatch):
    monkeypatch.setattr(numba.core.caching.CacheImpl, "_locator_classes", [])
    assert compile_kernel(lambda value: value + 1)(1) == 2
