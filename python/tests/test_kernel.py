"""A program's own kernels."""

import pickle

import pytest
import torch

from sparsefold.kernel import Kernel

SOURCE = """#include "element.h"

KERNEL(THREADS) pick(GLOBAL const Element* values, GLOBAL const i64* rows, GLOBAL const bool* kept,
                     uint count, float scale, GLOBAL float* output) {
    FOR_EACH(i, count) output[i] = !kept || kept[i] ? scale * widen(values[rows[i]]) + SHIFT : 0.0f;
}
"""
DEFINES = {"TYPE": torch.float16, "SHIFT": -3}


@pytest.fixture(params=["cuda", "opencl"])
def place(request):
    """The tensors' device, and the one that the kernel names."""
    if request.param == "cuda":
        return request.getfixturevalue("gpu"), None
    return "cpu", request.getfixturevalue("opencl")


def operands(device, count=1000):
    values, rows = torch.randint(-9, 9, (50, 2), device=device).half()[:, 0], torch.randint(50, (count,))
    return [values, rows.to(device), rows.to(device) % 3 > 0, count, 0.5, torch.ones(count, device=device)]


def test_a_kernel_reads_and_writes_tensors(place):
    kernel = Kernel(SOURCE, "pick", defines=DEFINES, device=place[1])
    values, rows, kept, count, scale, output = operands(place[0])
    kernel(values, rows, kept, count, scale, output, items=count)
    assert torch.equal(output, (values[rows].float() / 2 - 3) * kept)

    version = output._version
    pickle.loads(pickle.dumps(kernel))(values, rows, None, count, 2, output, groups=1)
    assert torch.equal(output, values[rows].float() * 2 - 3)
    assert output._version > version
    kernel(*operands(place[0], 0), items=0)


def test_arguments_are_checked_against_the_declaration(place):
    kernel, right = Kernel(SOURCE, "pick", defines=DEFINES, device=place[1]), operands(place[0])
    for number, wrong, message in [
        (0, right[0].float(), "values of pick points to f16, and got f32"),
        (0, right[0].double(), "values is torch.float64"),
        (1, right[1].int(), "rows is torch.int32"),
        (2, 1, "kept is a int, not a tensor"),
        (3, -1, "count of pick takes a u32, and got -1"),
        (3, 0.5, "count of pick takes a u32"),
        (5, torch.ones(2000, device=place[0])[::2], "output is written, and is not contiguous"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            kernel(*right[:number], wrong, *right[number + 1 :], items=1)
    with pytest.raises(ValueError, match="got 5 arguments, and takes 6"):
        kernel(*right[:5], items=1)
    with pytest.raises(ValueError, match="give one"):
        kernel(*right)


def test_a_compile_error_has_the_sources_line(place):
    kernel = Kernel(SOURCE.replace("scale *", "unknown *"), "pick", defines=DEFINES, device=place[1])
    with pytest.raises(RuntimeError, match=r"pick(:5:|\(5\)).*unknown"):
        kernel(*operands(place[0]), items=1)


def test_the_cpu_names_the_remedy():
    with pytest.raises(ValueError, match="opencl:0"):
        Kernel(SOURCE, "pick", defines=DEFINES)(*operands("cpu"), items=1)
    with pytest.raises(TypeError, match="the macro SHIFT is '1; evil'"):
        Kernel(SOURCE, "pick", defines={"SHIFT": "1; evil"})(*operands("cpu"), items=1)
