"""The devices on which tests run."""

import gc
import logging

import pytest
import torch

# pytest gives this logger a handler, and Dynamo then spends a third of its time on describing its work.
logging.getLogger("torch.__trace").addHandler = lambda handler: None

NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=NEEDS_GPU)])
def device(request):
    return request.param


@pytest.fixture
def gpu():
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return "cuda"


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
