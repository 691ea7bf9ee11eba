import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from landlens import open_source
from landlens.errors import RemoteReadError
from landlens.io.gdal import remote
from landlens.workflow.job_context import JobContext
from tests.helpers import write_raster

VALUES = np.random.default_rng(0).integers(1, 255, (1, 512, 512), np.uint8)


class FaultyHandler(BaseHTTPRequestHandler):
    """Serves byte ranges. Each request first consumes one of the server's `faults`."""

    def do_GET(self):
        content, faults = self.server.content, self.server.faults
        fault = faults.pop() if faults else None
        if fault == "stall":
            self.server.is_stopped.wait(10)
        elif fault == "unavailable":
            self.send_error(503)
        elif fault is None:
            span = re.match(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
            body = content[int(span[1]) : int(span[2]) + 1] if span else content
            self.send_response(206 if span else 200)
            if span:
                last_byte = int(span[1]) + len(body) - 1
                self.send_header("Content-Range", f"bytes {span[1]}-{last_byte}/{len(content)}")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr(remote, "_RETRY_DELAYS_S", (0, 0, 0))
    server = ThreadingHTTPServer(("127.0.0.1", 0), FaultyHandler)
    path = write_raster(tmp_path / "a.tif", VALUES, driver="COG", blocksize=128)
    server.content, server.faults, server.is_stopped = path.read_bytes(), [], threading.Event()
    server.url = f"http://127.0.0.1:{server.server_port}/{tmp_path.name}.tif?sig=secret"
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    yield server
    server.is_stopped.set()
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("fault", ["unavailable", "disconnect", "stall"])
def test_remote_source_retries_opening_and_reading(server, fault, monkeypatch):
    monkeypatch.setenv("GDAL_HTTP_LOW_SPEED_TIME", "1" if fault == "stall" else "15")
    server.faults += [fault] * (1 if fault == "stall" else 2)
    source = open_source(server.url, collar=False)
    server.faults += [fault]
    np.testing.assert_array_equal(source.read_stored().values, VALUES)
    assert not server.faults


def test_job_resumes_after_outage(server, tmp_path):
    source, computed_rows = open_source(server.url, collar=False), []

    def run_stage(outage_row):
        def read_block(block):
            if block.window.row == outage_row:
                server.faults += ["unavailable"] * 999
            values = block.read(source).values
            computed_rows.append(block.window.row)
            return values

        options = {"inputs": {"image": source}, "settings": {}, "outputs": [], "workers": 1}
        with JobContext("test", tmp_path / "out", **options) as context:
            return context.map_blocks("", read_block, source.grid, shape=(256, 512)).read()

    with pytest.raises(RemoteReadError, match=r"server did not deliver .*\.tif completely"):
        run_stage(256)
    with pytest.raises(RemoteReadError):
        open_source(server.url.replace(".tif", "2.tif"))
    server.faults.clear()
    np.testing.assert_array_equal(run_stage(None), VALUES)
    assert computed_rows == [0, 256]
