PYTHON ?= python3
BIN := .venv/bin
QGIS_PYTHON ?= /usr/bin/python3

.PHONY: demo test test-qgis lint benchmark

demo: .venv/base.stamp
	$(BIN)/landlens demo --overwrite

test: .venv/dev.stamp
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

test-qgis: .venv/base.stamp
	LANDLENS=$(abspath $(BIN)/landlens) QT_QPA_PLATFORM=offscreen $(QGIS_PYTHON) tests/qgis/run_in_qgis.py

lint: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/dev.stamp
	$(BIN)/python -m benchmarks

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/base.stamp: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/dev.stamp: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[all,dev]"
	touch $@ .venv/base.stamp
