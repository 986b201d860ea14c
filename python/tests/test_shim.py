"""The `spconv` and `cumm` names, in processes of their own: the real ones may be installed too."""

import pytest

from samples import output_of, python


def test_the_ways_in_which_programs_reach_spconv():
    program = """if True:
        import importlib, pickle, sys
        import spconv
        assert "torch" not in sys.modules
        assert float(spconv.__version__[2:]) == 3.8 and spconv.SPCONV_VERSION_NUMBERS == [2, 3, 8]
        spconv.constants.SPCONV_ALLOW_TF32 = True

        import sparsefold.pytorch
        import spconv.pytorch as sp
        from spconv.constants import SPCONV_ALLOW_TF32
        from spconv.pytorch import ops
        from spconv.pytorch.conv import SparseConvolution
        from spconv.pytorch.hash import HashTable
        from spconv.pytorch.utils import PointToVoxel
        assert sparsefold.constants.SPCONV_ALLOW_TF32 and SPCONV_ALLOW_TF32
        assert sp is spconv.pytorch is importlib.import_module("spconv.pytorch") is sparsefold.pytorch
        assert SparseConvolution is sparsefold.pytorch.conv.SparseConvolution
        assert sp.ConvAlgo is spconv.core.ConvAlgo is spconv.ConvAlgo is ops.ConvAlgo

        import numpy as np
        import cumm.tensorview as tv
        import spconv.utils
        assert not [name for name in dir(spconv.utils) if name.startswith("VoxelGenerator")]
        voxelizer = spconv.utils.Point2VoxelCPU3d(
            vsize_xyz=[1, 1, 1], coors_range_xyz=np.array([0, 0, 0, 4, 4, 4], np.float32),
            num_point_features=3, max_num_points_per_voxel=2, max_num_voxels=9,
        )
        points = tv.from_numpy(np.array([[1, 2, 3], [9, 9, 9]], np.float32)[::-1])
        results = pickle.loads(pickle.dumps(voxelizer)).point_to_voxel(points)
        print([result.numpy().tolist() for result in results])
    """
    assert output_of("-c", program, shim=True) == "[[[[1.0, 2.0, 3.0], [0.0, 0.0, 0.0]]], [[3, 2, 1]], [1]]\n"


def test_the_saved_layout_comes_from_the_environment():
    program = "import spconv; print(spconv.constants.SAVED_WEIGHT_LAYOUT)"
    assert output_of("-c", program, shim=True, SPCONV_SAVED_WEIGHT_LAYOUT="RSCK") == "RSCK\n"


@pytest.mark.parametrize("variable", ["SPCONV_FILTER_HWIO", "SPCONV_SAVED_WEIGHT_LAYOUT"])
def test_a_bad_variable_fails_the_import_with_the_remedy(variable):
    process = python("-c", "import spconv", shim=True, **{variable: "1"})
    assert process.returncode == 1
    assert all(word in process.stderr.splitlines()[-1] for word in (variable, "SAVED_WEIGHT_LAYOUT", "RSCK"))


def test_the_voxeliser_for_a_gpu(gpu):
    program = """if True:
        import numpy as np, cumm.tensorview as tv, spconv.utils
        voxelizer = spconv.utils.Point2VoxelGPU3d([1, 1, 1], [0, 0, 0, 4, 4, 4], 3, 9, 1)
        results = voxelizer.point_to_voxel_hash(tv.from_numpy(np.float32([[1, 2, 3], [9, 9, 9]])).cuda())
        print([result.cpu().numpy().tolist() for result in results])
    """
    assert output_of("-c", program, shim=True) == "[[[[1.0, 2.0, 3.0]]], [[3, 2, 1]], [1]]\n"
