"""Resuming, locking, remote inputs and limits."""

import errno
import functools
import re
import signal
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from landlens import InputError, OutputError, detect_change
from landlens.change.methods import unsupervised
from landlens.engine.block_store import BlockStore
from landlens.engine.executors import ThreadExecutor
from landlens.workflow.job_context import JobContext
from tests.helpers import generate_texture, run_cli, write_raster

BEFORE = generate_texture((3, 256, 320)).astype(np.uint8)
AFTER = BEFORE.copy()
AFTER[:, 50:140, 100:120] = np.array([235, 60, 40])[:, None, None]
BLOCK_COUNT = 20

KILLED_RUN_SCRIPT = """
import os, signal, sys, landlens
from landlens.engine.block_store import BlockStore
write_block, calls = BlockStore.write_block, []
def write_then_kill(store, block, result):
    write_block(store, block, result)
    if "types" not in store.directory.name:
        calls.append(block)
    if len(calls) == 7:
        os.kill(os.getpid(), signal.SIGKILL)
BlockStore.write_block = write_then_kill
landlens.detect_change(*sys.argv[1:], block_size=64, workers=1)
"""


@pytest.fixture
def pair(tmp_path):
    return write_raster(tmp_path / "a.tif", BEFORE), write_raster(tmp_path / "b.tif", AFTER)


@pytest.fixture
def scored_windows(monkeypatch):
    """The windows whose change score is computed during the test."""
    windows, score_block = [], unsupervised._score_block

    def record_window(pair, scorer, block):
        windows.append(block.window)
        return score_block(pair, scorer, block)

    monkeypatch.setattr(unsupervised, "_score_block", record_window)
    return windows


def assert_results_equal(actual, expected):
    for name in ("change.tif", "score.tif"):
        np.testing.assert_array_equal(actual.read(name), expected.read(name))
    assert actual.changed_area_m2 == expected.changed_area_m2 > 0


def inject_write_error(monkeypatch, block_count, error):
    """Raise `error` once, after `block_count` blocks have been written."""
    write_block, calls = BlockStore.write_block, []

    def write_or_raise(store, block, result):
        if len(calls) == block_count:
            monkeypatch.setattr(BlockStore, "write_block", write_block)
            raise error
        write_block(store, block, result)
        if "types" not in store.directory.name:  # a side output of the scoring stage
            calls.append(block)

    monkeypatch.setattr(BlockStore, "write_block", write_or_raise)


def test_job_context_resumes_after_sigkill(pair, tmp_path, scored_windows):
    output_directory = tmp_path / "out"
    process = subprocess.run([sys.executable, "-c", KILLED_RUN_SCRIPT, *pair, output_directory])
    assert process.returncode == -signal.SIGKILL
    assert not [path for path in output_directory.iterdir() if not path.name.startswith(".")]
    resumed = detect_change(*pair, output_directory, block_size=64)
    assert len(scored_windows) == BLOCK_COUNT - 7
    assert_results_equal(resumed, detect_change(*pair))
    assert not list(output_directory.glob(".*"))


@pytest.mark.parametrize(
    ("error", "expected_type"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "full"), OutputError)],
)
def test_job_context_resumes_after_error(
    pair, tmp_path, monkeypatch, scored_windows, error, expected_type
):
    inject_write_error(monkeypatch, BLOCK_COUNT + 3, error)
    with pytest.raises(expected_type):
        detect_change(*pair, tmp_path / "out", block_size=64, workers=1)
    resumed = detect_change(*pair, tmp_path / "out", block_size=64)
    assert len(scored_windows) == BLOCK_COUNT
    assert_results_equal(resumed, detect_change(*pair))


@pytest.mark.parametrize("modified", ["input", "setting"])
def test_job_context_discards_cache_of_other_fingerprint(
    pair, tmp_path, monkeypatch, scored_windows, modified
):
    inject_write_error(monkeypatch, BLOCK_COUNT + 3, KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        detect_change(*pair, tmp_path / "out", block_size=64, workers=1)
    if modified == "input":
        write_raster(pair[1], BEFORE)
    options = {"method": "cva"} if modified == "setting" else {}
    detect_change(*pair, tmp_path / "out", block_size=64, **options)
    assert len(scored_windows) == 2 * BLOCK_COUNT


def test_job_context_locks_output_directory(pair, tmp_path):
    with JobContext("first", tmp_path / "out", inputs={}, settings={}, outputs=[]) as context:
        context.get_staged_path("x").write_text("staged")
        with pytest.raises(OutputError, match="Another landlens run"):
            detect_change(*pair, tmp_path / "out", overwrite=True)
        assert context.get_staged_path("x").read_text() == "staged"


def test_thread_executor_bounds_pending_tasks():
    started, executor = [], ThreadExecutor(2)
    for completed_count, _ in enumerate(executor.map(started.append, range(50)), 1):
        time.sleep(0.001)
        assert len(started) <= completed_count + 4
    executor.close()
    assert sorted(started) == list(range(50))


class RangeRequestHandler(BaseHTTPRequestHandler):
    """Serves byte ranges from a directory, and logs the size of each response."""

    def __init__(self, directory, log_path, *arguments):
        self.directory, self.log_path = directory, log_path
        super().__init__(*arguments)

    def do_HEAD(self):
        self.send_file(include_body=False)

    def do_GET(self):
        self.send_file(include_body=True)

    def send_file(self, include_body):
        file = self.directory / self.path.partition("?")[0].strip("/")
        if not file.is_file() or "sig=hunter2" not in self.path:
            self.send_error(404)
            return
        content = file.read_bytes()
        span = re.match(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        body = content[int(span[1]) : int(span[2]) + 1] if span else content
        self.send_response(206 if span else 200)
        if span:
            last_byte = int(span[1]) + len(body) - 1
            self.send_header("Content-Range", f"bytes {span[1]}-{last_byte}/{len(content)}")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if include_body:
            with self.log_path.open("a") as log:
                print(len(body), file=log)
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def url_template(tmp_path):
    handler = functools.partial(RangeRequestHandler, tmp_path, tmp_path / "responses.log")
    server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
    thread = threading.Thread(target=server.serve_forever)
    thread.start()
    yield f"http://analyst:hunter2@127.0.0.1:{server.server_port}/{{}}?sig=hunter2"
    server.shutdown()
    server.server_close()


def test_change_reads_remote_subset_and_stores_no_credentials(tmp_path, url_template):
    for name, values in (("a.tif", BEFORE), ("b.tif", AFTER)):
        tiled = np.tile(values, (8, 8))
        write_raster(tmp_path / name, tiled, driver="COG", blocksize=256, compress="deflate")
    urls = [url_template.format(name) for name in ("a.tif", "b.tif", "absent.tif")]
    output_directory, area = tmp_path / "out", "500000,3599750,500250,3600000"
    success = run_cli("change", *urls[:2], "--area", area, "-o", output_directory)
    assert "1,801 m" in success.stdout
    byte_count = sum(map(int, (tmp_path / "responses.log").read_text().split()))
    assert byte_count < 0.15 * 2 * (tmp_path / "a.tif").stat().st_size
    failure = run_cli("change", urls[0], urls[2], "-o", tmp_path / "other")
    assert "absent.tif cannot be opened" in failure.stderr
    console_text = (success.stdout + success.stderr + failure.stderr).encode()
    for content in [console_text, *(path.read_bytes() for path in output_directory.iterdir())]:
        assert b"hunter2" not in content
        assert b"analyst" not in content


def test_detect_change_rejects_scene_above_pixel_limit(tmp_path):
    path = tmp_path / "huge.vrt"
    path.write_text(
        '<VRTDataset rasterXSize="2000000" rasterYSize="2000000">'
        '<VRTRasterBand dataType="Byte" band="1"/></VRTDataset>'
    )
    with pytest.raises(InputError, match="the limit is 1,000,000,000,000"):
        detect_change(path, path)
