"""Every job on a real scheduler and two worker processes, on loopback."""

import os
import signal
import threading
import time
from collections import Counter
from datetime import date

import numpy as np
import pytest

import landlens
from landlens.demo.synthetic.farmland import Farmland
from landlens.demo.synthetic.village import Village
from landlens.engine.executors import DaskExecutor
from tests.helpers import build_transform, generate_texture, write_raster

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def client():
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


def assert_results_equal(first, second):
    rasters = [name for name in first.files if name.endswith(".tif")]
    assert rasters
    for name in rasters:
        np.testing.assert_array_equal(first.read(name), second.read(name))
    assert {**first.summary, "seconds": 0} == {**second.summary, "seconds": 0}


def compare_cluster_with_threads(client, job, *inputs, **options):
    with distributed.get_task_stream(client) as stream:
        clustered = job(*inputs, scheduler=client, **options)
    assert len({task["worker"] for task in stream.data}) == 2
    assert_results_equal(clustered, job(*inputs, **{**options, "block_size": None}))
    return clustered


def test_measure_buildings_on_cluster_matches_threads(client, tmp_path):
    pixels = Village.generate(90, 72, seed=7).render(0.3)
    ortho = write_raster(tmp_path / "ortho.tif", pixels, build_transform(0.3))
    result = compare_cluster_with_threads(client, landlens.measure_buildings, ortho, block_size=160)
    assert result.building_count > 0


def test_fuse_on_cluster_matches_threads(client):
    farmland, days = Farmland.generate(64, 96, seed=5), (date(2024, 5, 20), date(2024, 6, 15))
    fine = {days[0]: farmland.render_fine(days[0])[2:5]}
    coarse = {day: farmland.render_coarse(day, 8)[2:5] for day in days}
    compare_cluster_with_threads(client, landlens.fuse, fine, coarse, date=days[1], block_size=48)


def test_classify_on_cluster_matches_threads(client):
    codes = np.kron([[1, 2, 1], [2, 1, 2]], np.ones((24, 24), np.uint8)).astype(np.uint8)
    cube = generate_texture((6, *codes.shape)) + 40 * codes * np.arange(6)[:, None, None]
    options = {"labels": codes * (np.arange(72) % 24 == 12), "validate": False, "block_size": 36}
    result = compare_cluster_with_threads(client, landlens.classify, cube, **options)
    assert (result.read("classes.tif") == codes).mean() > 0.9


def test_dask_executor_sends_function_once_per_worker(client):
    class InstanceReporter:
        """Return the process ID and an identifier of this unpickled instance."""

        def __reduce__(self):
            return InstanceReporter, ()

        def __call__(self, item):
            return os.getpid(), self.__dict__.setdefault("mark", os.urandom(8))

    copies = set()
    for copy in DaskExecutor(client).map(InstanceReporter(), range(24)):
        copies.add(copy)
        client.amm.run_once()  # Dask evicts redundant copies of data every two seconds
    assert sorted(Counter(worker for worker, _ in copies).values()) == [1, 1]
    assert not client.list_datasets()


def test_detect_change_survives_worker_failure(client, tmp_path):
    """Runs last, since the replacement worker has to repeat all imports."""
    before, out = generate_texture((3, 256, 320)).astype(np.uint8), tmp_path / "out"
    after = before.copy()
    after[:, 50:140, 100:120] = np.array([235, 60, 40])[:, None, None]
    pair = write_raster(tmp_path / "a.tif", before), write_raster(tmp_path / "b.tif", after)
    worker_pid, killed = next(iter(client.run(os.getpid).values())), []

    def kill_worker_during_run():
        deadline = time.monotonic() + 100
        while len(list(out.glob(".*/*/stage1*/*.npy"))) < 4 and time.monotonic() < deadline:
            time.sleep(0.005)
        os.kill(worker_pid, signal.SIGKILL)
        killed.append(not (out / "summary.json").exists())

    thread = threading.Thread(target=kill_worker_during_run)
    thread.start()
    result = landlens.detect_change(*pair, out, scheduler=client.scheduler.address, block_size=96)
    thread.join()
    assert killed == [True]
    assert result.changed_area_m2 > 0
    assert_results_equal(result, landlens.detect_change(*pair))
