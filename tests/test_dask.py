"""The recipe in docs/scale.md, on a cluster of worker processes."""

import os

import numpy as np
import pytest

import kerasbridge
from tests.corpus import FIXTURES, assert_close


def test_workers_give_the_writers_numbers():
    da = pytest.importorskip("dask.array")
    distributed = pytest.importorskip("distributed")
    model, golden = (
        kerasbridge.load(FIXTURES / "forecaster.h5"),
        np.load(FIXTURES / "forecaster.npz"),
    )
    options = {"n_workers": 2, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        assert len({os.getpid(), *client.run(os.getpid).values()}) == 3
        x = da.from_array(golden["input_0"], chunks=(100, -1, -1))
        shared = client.scatter(model, broadcast=True)
        y = da.map_blocks(type(model).predict, shared, x, drop_axis=2, meta=np.empty((0, 0), "f4"))
        assert_close(y.compute(), [golden["output_0"]], 1e-5)
