"""The devices on which tests run."""

import gc
import logging
import os

import pytest
import torch

from sparsefold import _native

# pytest gives this logger a handler, and Dynamo then spends a third of its time on describing its work.
logging.getLogger("torch.__trace").addHandler = lambda handler: None

NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=NEEDS_GPU)]
if os.environ.get("SPARSEFOLD_FOREIGN_TESTS") == "1":
    import foreign

    DEVICES = [foreign.DEVICE.type]


@pytest.fixture(params=DEVICES)
def device(request):
    return request.param


@pytest.fixture
def gpu():
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return "cuda"


@pytest.fixture
def opencl():
    try:
        return _native.Network.open("opencl:0")
    except (RuntimeError, ValueError) as error:
        pytest.skip(f"needs an OpenCL device: {error}")


@pytest.fixture(autouse=True, scope="session")
def _quick_collections():
    """Each trace ends with a collection, which need not visit all of torch and the tests."""
    gc.freeze()


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture
def no_grad():
    with torch.no_grad():
        yield
