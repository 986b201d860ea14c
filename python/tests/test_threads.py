"""The CPU's threads, which are torch's own where that is safe."""

import sys
import textwrap

import pytest

from samples import output_of

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux shares torch's threads")

SCRIPT = """
    import os, signal
    from pathlib import Path
    import numpy as np, torch
    import sparsefold.pytorch as sp

    def convolve(threads):
        torch.set_num_threads(threads)
        with torch.no_grad():
            return layer(sp.SparseConvTensor(features, coords, [2000], 1)).features.numpy()

    def has_own_pool():
        return any("sparsefold" in name.read_text() for name in Path("/proc/self/task").glob("*/comm"))

    def check_child():
        if (child := os.fork()) == 0:
            signal.alarm(60)
            os._exit(0 if np.array_equal(convolve(2), expected) else 1)
        assert os.waitpid(child, 0)[1] == 0

    layer, features = sp.SubMConv1d(8, 8, 3), torch.randn(2000, 8)
    coords = torch.tensor([[0, x] for x in range(2000)], dtype=torch.int32)
    expected = convolve(1)
    torch.set_num_threads(2)
    torch.ones(1 << 20).relu()
    check_child()
    assert np.array_equal(convolve(2), expected)
    assert not has_own_pool() or "parallel backend: OpenMP" not in torch.__config__.parallel_info()
    check_child()
"""


BUSY = """
    import os, signal, threading
    import torch
    import sparsefold.pytorch as sp
    from backbones import Written, assert_alike, scan

    @torch.no_grad()
    def work():
        while not done:
            fast(x)

    torch.set_num_threads(1)
    model, x, done = Written(lambda m, x: m.b(m.up(m.down(m.a(x))))), scan(), False
    fast, thread = sp.optimize(model), threading.Thread(target=work)
    thread.start()
    try:
        # The first fork comes while the other thread traces.
        while not fast._accelerator.traces and fast._accelerator._lock.acquire(False):
            fast._accelerator._lock.release()
        for _ in range(10):
            if (child := os.fork()) == 0:
                signal.alarm(60)
                with torch.no_grad():
                    assert_alike(fast(x), model(x))
                os._exit(0 if fast.report.whole else 1)
            assert os.waitpid(child, 0)[1] == 0
    finally:
        done = True
"""


def test_a_fork_beside_a_call_of_an_optimised_model():
    output_of("-c", textwrap.dedent(BUSY))


def test_torchs_threads_are_shared_but_never_after_a_fork():
    output_of("-c", textwrap.dedent(SCRIPT))
