"""Faults on a cluster of two Ray nodes on this machine. `./dev cluster` runs these."""

import os
import signal
import time
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest
import ray
import row_models
from conftest import ROOT, has_gpu
from ray.cluster_utils import Cluster
from test_serve import call, infer, metrics

from bench.serving import server
from tensorkiln import Error, _shipment, batch, cluster


@pytest.fixture
def nodes():
    """The head has no CPU for work, so that every engine runs on the other node."""
    with cluster.private_nodes():
        nodes = Cluster(enable_token_auth=False)
        small = {"object_store_memory": 200 << 20, "include_dashboard": False}
        try:
            nodes.add_node(num_cpus=0, **small)
            nodes.add_node(num_cpus=3, **small)
            yield nodes
        finally:
            ray.shutdown()
            nodes.shutdown()


def actors(title):
    """Among the processes that this test started."""
    found = []
    for process in psutil.Process().children(recursive=True):
        try:
            if title in " ".join(process.cmdline()):
                found.append(process)
        except psutil.NoSuchProcess:
            continue
    return found


@pytest.mark.parametrize("victim", ["actor", "node"])
def test_every_row_comes_once_when_a_worker_is_killed_midway(nodes, victim, tmp_path):
    count = 4000
    given = row_models.inputs(0, rows=count)
    gate = tmp_path / "gate"

    def load(rows):
        """Holds back the second half until the kill, which therefore cannot come too late."""
        while rows["id"][0] >= count // 2 and not gate.exists():
            time.sleep(0.1)
        return {"id": rows["id"], **{name: x[rows["id"]] for name, x in given.items()}}

    cluster.connect(nodes.address)
    source = ray.data.range(count, override_num_blocks=40).map_batches(load, num_cpus=0.5)
    job = batch.infer(source, row_models.model(), batch_size=50, workers=2, device="cpu")
    results, killed = [], []
    for rows in job.iter_batches(batch_size=None, prefetch_batches=0):
        results.append({name: x.copy() for name, x in rows.items()})
        if len(results) == 5:
            killed = actors("MapBatches(Infer)")
            if victim == "node":
                nodes.remove_node(next(iter(nodes.worker_nodes)), allow_graceful=False)
                nodes.add_node(num_cpus=3, object_store_memory=200 << 20)
            else:
                for process in killed:
                    process.send_signal(signal.SIGKILL)
            gate.touch()

    assert len(killed) == 2
    joined = {name: np.concatenate([rows[name] for rows in results]) for name in results[0]}
    order = np.argsort(joined["id"])
    np.testing.assert_array_equal(joined["id"][order], np.arange(count))
    row_models.check({name: x[order] for name, x in joined.items()}, given)


def test_a_server_on_a_joined_cluster_outlives_its_replica(kiln, nodes, tmp_path):
    onnx.save(row_models.model(), tmp_path / "rows.onnx")
    joining = ["--address", nodes.address, "--device", "cpu", "--port", 18731]
    with server(kiln.path, tmp_path / "rows.onnx", *joining) as address:
        (replica,) = actors(":Engine")
        replica.kill()
        given = row_models.inputs(0)
        row_models.check(infer(address, given), given)
        assert metrics(address)["kiln_requests_total", "200"] == 1
    assert call(address, "/v2/health/live")[0] == 404  # The cluster's proxy stays, the model goes.


def test_workers_are_handed_a_warm_cache(tmp_path, monkeypatch):
    if not has_gpu():
        emulator = ROOT / "build/emulator"
        assert emulator.is_dir(), "the GPU emulator is not built"
        monkeypatch.setenv("LD_LIBRARY_PATH", str(emulator))

    def work(shipment, folder):
        """On a machine that has never seen the model. Gives the cache's files, and their times."""
        os.environ["XDG_CACHE_HOME"] = folder
        outputs = shipment.open().run(given)
        return outputs, {
            file.name: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()
        }

    given = row_models.inputs(0, rows=8)
    with cluster.private_nodes():
        ray.init("local", num_gpus=1, include_dashboard=False)
    try:
        with pytest.raises(Error, match=r"2 worker.* need a GPU each, but the cluster has 1"):
            cluster.place({}, None, workers=2)
        options, gpus = cluster.place({}, None, workers=1)
        assert (options["device"], gpus) == ("cuda", 1)
        engine = _shipment.read_engine(row_models.model(), options)
        shipment = _shipment.prepare(engine, options, gpus, given, [])
        task = ray.remote(num_gpus=1)(work)
        outputs, files = ray.get(task.remote(shipment, str(tmp_path)))
    finally:
        ray.shutdown()
    row_models.check(outputs, given)
    assert shipment.cache and files == shipment.cache
