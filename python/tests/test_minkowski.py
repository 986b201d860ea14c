"""MinkowskiEngine's interface, through its shim."""

import itertools

import MinkowskiEngine as ME
import numpy as np
import pytest
import torch

from recorded import minkowski_cases
from samples import TESTS

RECORDED = dict(np.load(TESTS / "recorded/minkowski.npz"))


@pytest.mark.parametrize("name", minkowski_cases.CASES)
def test_what_the_library_did(name, device):
    wanted = {key.partition("/")[2]: value for key, value in RECORDED.items() if key.startswith(f"{name}/")}
    found = minkowski_cases.run_case(name, int(RECORDED["seed"]), device)
    if name == "field_modes_and_stride":
        # On the CPU the library starts a field's maxima from zero, and misplaces their gradient.
        found["07 features"] = found["07 features"].clip(min=0)
        del found["14 gradient of input"], wanted["14 gradient of input"]
    assert minkowski_cases.difference(found, wanted) is None


def line(cells, values, device, **options):
    """One sample on one axis."""
    coords = torch.tensor([[0, cell] for cell in cells], dtype=torch.int32).reshape(-1, 2)
    return ME.SparseTensor(torch.tensor(values).float().reshape(-1, 1), coords, device=device, **options)


def listed(x):
    return dict(zip(x.C[:, 1].tolist(), x.F[:, 0].tolist()))


def counting(layer, device):
    """Each offset's weight is ten times that of the one before."""
    with torch.no_grad():
        layer.kernel.copy_(10 ** torch.arange(len(layer.kernel)).view_as(layer.kernel))
    return layer.to(device)


def test_a_field_takes_true_maxima(device):
    features = torch.tensor([[-3.0], [-1.0], [-1.0], [2.0]], device=device, requires_grad=True)
    points = torch.tensor([[0, 0.1], [0, 0.7], [0, 0.2], [0, -0.5]], device=device)
    x = ME.TensorField(features, points, quantization_mode=ME.SparseTensorQuantizationMode.MAX_POOL).sparse()
    assert listed(x) == {0: -1, -1: 2}
    assert torch.autograd.grad(x.F.sum(), features)[0].flatten().tolist() == [0, 1, 0, 1]


def test_custom_offsets(device):
    offsets = torch.tensor([[3], [-1]], dtype=torch.int32)
    shape = ME.KernelGenerator(region_type=ME.RegionType.CUSTOM, region_offsets=offsets, dimension=1)
    layer = counting(ME.MinkowskiConvolution(1, 1, kernel_generator=shape, dimension=1), device)
    assert listed(layer(line([-4, -2, 2], [1, 2, 3], device, tensor_stride=2))) == {-4: 3, -2: 10, 2: 0}


def test_coordinates_need_not_be_multiples_of_the_stride(device):
    x = line([-3, -1, 2], [1, 2, 3], device, tensor_stride=2)
    assert listed(counting(ME.MinkowskiConvolution(1, 1, 3, dimension=1), device)(x)) == {
        -3: 210,
        -1: 21,
        2: 30,
    }
    assert listed(ME.MinkowskiSumPooling(2, 2, dimension=1)(x)) == {-4: 0, 0: 3}


def test_layers_that_write_given_coordinates_get_the_right_stride(device):
    coarse = counting(ME.MinkowskiConvolution(1, 1, 2, 2, dimension=1), device)(line([4, 5], [1, 2], device))
    up = counting(ME.MinkowskiConvolutionTranspose(1, 1, 2, 2, dimension=1), device)
    y = up(coarse, torch.tensor([[0, 5], [0, 9]], device=device))
    assert (listed(y), y.tensor_stride) == ({5: 210, 9: 0}, [1])
    wide = ME.MinkowskiSumPooling(3, dimension=1)(coarse, torch.tensor([[0, 2], [0, 3]], device=device))
    assert listed(wide) == {2: 21, 3: 0}


def test_an_even_kernel_expands_to_the_cells_that_read_a_row(device):
    layer = counting(ME.MinkowskiConvolution(1, 1, 2, expand_coordinates=True, dimension=1), device)
    assert listed(layer(line([0], [1], device))) == {0: 1, -1: 10}


def test_unpooling_onto_a_row_with_no_parent_gives_zeros(device):
    x = line([0, 7], [1, 2], device)
    coarse = ME.MinkowskiSumPooling(2, 2, dimension=1)(x)
    kept = ME.MinkowskiPruning()(coarse, coarse.C[:, 1] > 0)
    assert listed(ME.MinkowskiPoolingTranspose(2, 2, dimension=1)(kept)) == {0: 0, 7: 2}


def test_global_pooling_keeps_the_order_of_the_batch(device):
    coords = torch.tensor([[7, 0], [0, 0], [3, 1], [3, 2]], device=device)
    x = ME.SparseTensor(torch.tensor([[1.0], [2], [3], [4]], device=device), coords)
    y = ME.MinkowskiGlobalSumPooling()(x)
    assert (y.C[:, 0].tolist(), y.F[:, 0].tolist()) == ([*range(8)], [2, 0, 0, 7, 0, 0, 0, 1])
    assert [len(part) for part in x.decomposed_features] == [1, 0, 0, 2, 0, 0, 0, 1]


def test_arithmetic_across_maps_copies_the_rows_of_the_first_alone(device):
    x = line([0, 1], [6, 8], device)
    y = line([1, 2], [2, 5], device, coordinate_manager=x.coordinate_manager)
    assert [listed(z) for z in (x - y, x * y, x / y)] == [
        {0: 6, 1: 6, 2: -5},
        {0: 6, 1: 16, 2: 0},
        {0: 6, 1: 4, 2: 0},
    ]


def test_slicing_from_a_coarser_map(device):
    field = ME.TensorField(torch.ones(3, 1), torch.tensor([[0, -0.5], [0, 3.5], [0, 2.0]]), device=device)
    coarse = ME.MinkowskiSumPooling(2, 2, dimension=1)(field.sparse())
    assert (coarse.slice(field) + field).F[:, 0].tolist() == [2, 3, 3]


def test_labels_are_voided_wherever_the_repeats_come():
    cells, labels = ME.utils.sparse_quantize(
        np.array([[1], [1], [2], [3], [2]]), labels=np.array([4, 4, 5, 6, 7])
    )
    assert (cells.tolist(), labels.tolist()) == ([[1], [2], [3]], [4, -100, 6])


def test_a_kernel_map_numbers_the_first_axis_fastest(device):
    x = ME.SparseTensor(torch.ones(2, 1), torch.tensor([[0, 0, 0], [0, 1, 0]]), device=device)
    found = x.coordinate_manager.kernel_map(x.coordinate_map_key, x.coordinate_map_key)
    assert {key: value.tolist() for key, value in found.items()} == {
        3: [[0], [1]],
        4: [[0, 1], [0, 1]],
        5: [[1], [0]],
    }


def test_the_functions_pass_gradcheck(device):
    coords = torch.tensor([[b, *cell] for b in (0, 1) for cell in itertools.product((-1, 0), (0, 1, 3))])
    x = ME.SparseTensor(torch.randn(12, 2).double(), coords, requires_grad=True, device=device)
    layer = ME.MinkowskiConvolution(2, 3, [3, 2], 2, dimension=2).to(device, torch.float64)
    key, manager, kernel = x.coordinate_map_key, x.coordinate_manager, layer.kernel_generator
    pooled = ME.MinkowskiGlobalAvgPooling()(x).F.detach().requires_grad_()
    points = torch.tensor([[0, -0.5, 0.25], [1, 0, 2.5]], device=device)
    for function, arguments in [
        (ME.MinkowskiConvolutionFunction, (layer.kernel, kernel, None, key, None, manager)),
        (ME.MinkowskiLocalPoolingFunction, (ME.PoolingMode.LOCAL_MAX_POOLING, kernel, key, None, manager)),
        (ME.MinkowskiGlobalPoolingFunction, (ME.PoolingMode.GLOBAL_AVG_POOLING_KERNEL, key, None, manager)),
        (
            ME.MinkowskiBroadcastFunction,
            (pooled, ME.BroadcastMode.ELEMENTWISE_MULTIPLICATION, key, None, manager),
        ),
        (ME.MinkowskiInstanceNormFunction, (key, None, manager)),
        (ME.MinkowskiInterpolationFunction, (points, key, manager)),
    ]:
        assert ME.utils.gradcheck(function(), (x.F, *arguments), nondet_tol=1e-12)
        exact = function.apply(x.F, *arguments)
        single = function.apply(*(a.float() if torch.is_tensor(a) else a for a in (x.F, *arguments)))
        torch.testing.assert_close(single, exact, check_dtype=False, atol=1e-5, rtol=1e-5)


def test_tensors_share_a_manager_on_request(device):
    ME.set_sparse_tensor_operation_mode(ME.SparseTensorOperationMode.SHARE_COORDINATE_MANAGER)
    try:
        assert listed(line([0], [1], device) + line([0, 1], [2, 3], device)) == {0: 3, 1: 3}
    finally:
        ME.set_sparse_tensor_operation_mode(ME.SparseTensorOperationMode.SEPARATE_COORDINATE_MANAGER)
        ME.clear_global_coordinate_manager()


def test_synchronised_norms_take_over_the_state():
    model = torch.nn.Sequential(ME.MinkowskiBatchNorm(3, momentum=0.3)).eval()
    weight, model = model[0].bn.weight, ME.MinkowskiSyncBatchNorm.convert_sync_batchnorm(model)
    assert (type(model[0]), type(model[0].bn)) == (ME.MinkowskiSyncBatchNorm, torch.nn.SyncBatchNorm)
    assert (model[0].bn.weight is weight, model[0].bn.momentum, model[0].bn.training) == (True, 0.3, False)


def test_the_names_by_which_programs_import_it():
    import MinkowskiEngine.MinkowskiFunctional as functional
    import MinkowskiEngine.MinkowskiOps as ops
    from MinkowskiEngine.MinkowskiPooling import MinkowskiAvgPooling
    from MinkowskiEngine.modules.senet_block import SELayer
    from MinkowskiEngine.utils.quantization import sparse_quantize
    from MinkowskiOps import to_sparse

    assert (ops.cat, to_sparse, MinkowskiAvgPooling) == (ME.cat, ME.to_sparse, ME.MinkowskiAvgPooling)
    assert (functional, sparse_quantize) == (ME.MinkowskiFunctional, ME.utils.sparse_quantize)
    assert SELayer is ME.modules.senet_block.SELayer


@pytest.mark.parametrize(
    ("action", "error", "words"),
    [
        (lambda: ME.CoordsManager, AttributeError, "does not support 'CoordsManager'"),
        (lambda: ME.MinkowskiConvolution(1, 1, 3, dimension=7), ValueError, "1 to 4"),
        (lambda: ME.MinkowskiConvolution(1, 1, dimension=3), ValueError, "kernel size is"),
        (
            lambda: ME.MinkowskiConvolution(1, 1, 3, dimension=2)(line([0], [1], "cpu")),
            ValueError,
            "2 spatial axes",
        ),
        (
            lambda: ME.MinkowskiConvolutionTranspose(1, 1, 2, 2, dimension=1)(line([0], [1], "cpu")),
            ValueError,
            "must divide",
        ),
        (lambda: line([0, 1], [1], "cpu"), ValueError, "1 rows of features for 2"),
        (lambda: line([5], [1], "cpu").dense([1, 1, 3]), ValueError, "too small"),
    ],
)
def test_errors_name_the_cause(action, error, words):
    with pytest.raises(error, match=words):
        action()
