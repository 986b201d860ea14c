"""The point-cloud reader, with NumPy as the writer."""

import numpy as np
import pytest
import torch

from sparsefold import read_points
from sparsefold.pytorch.utils import PointToVoxel

POINTS = np.array([[1.5, -2, 3, 7], [np.nan, 0, 0, 8], [4, 5.25, -6, 9]])


@pytest.mark.parametrize("dtype", ["<f2", ">f4", "<f8"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_a_plain_array(tmp_path, dtype, order):
    np.save(tmp_path / "a.npy", POINTS.astype(dtype, order=order))
    cloud = read_points(tmp_path / "a.npy")
    assert (len(cloud), cloud.dropped, cloud.fields) == (2, 1, ("column4",))
    assert cloud.to_rows().tolist() == POINTS[[0, 2]].tolist()


def test_a_structured_array_with_padding_text_and_nested_fields(tmp_path):
    fields = [
        ("it's", "U3"),
        ("seen", "?"),
        ("xyz", ">f8", (3,)),
        ("when", "M8[s]"),
        ("beam", [("id", "u2")]),
    ]
    array = np.zeros((1, 3), np.dtype(fields, align=True))
    array["xyz"], array["beam"]["id"] = POINTS[:, :3], POINTS[:, 3]
    np.save(tmp_path / "a.npy", array)
    cloud = read_points(str(tmp_path / "a.npy"))
    assert cloud.to_rows(fields=["beam.id"]).tolist() == POINTS[[0, 2]].tolist()
    with pytest.raises(KeyError, match="no field 'seen'"):
        cloud.field("seen")


def test_survey_coordinates_keep_their_voxels(tmp_path):
    origin = (500_000, 5_600_000, 200)
    line = (np.arange(100)[:, None] + 0.5) * [0, 0.01, 0] + origin
    np.savetxt(tmp_path / "a.txt", line, header="x y z")
    rows = torch.from_numpy(read_points(tmp_path / "a.txt").to_rows(origin))
    _, cells, _ = PointToVoxel([0.01] * 3, [0, 0, 0, 1, 1, 1], 3, 1000, 1)(rows)
    assert cells[:, 1].tolist() == list(range(100))


def test_a_doubt_names_the_argument_that_settles_it(tmp_path):
    POINTS.astype("<f2").tofile(tmp_path / "a.bin")
    with pytest.raises(ValueError, match="value_type="):
        read_points(tmp_path / "a.bin")
    assert read_points(tmp_path / "a.bin", value_type="float16").field("intensity").tolist() == [7, 9]

    (tmp_path / "a.txt").write_text("1,500 2,250 3\n")
    with pytest.raises(ValueError, match="decimal="):
        read_points(tmp_path / "a.txt")
    assert read_points(tmp_path / "a.txt", decimal=".").positions.tolist() == [[1500, 2250, 3]]

    with pytest.raises(FileNotFoundError, match="absent"):
        read_points(tmp_path / "absent.ply")


def test_attributes_keep_their_type_and_every_digit(tmp_path):
    array = np.zeros(2, [("x", "f4"), ("y", "f4"), ("z", "f4"), ("time", ">f8"), ("stamp", "u8")])
    array["time"], array["stamp"] = [300000001.125, 300000005.25], [2**63 + 1, 2**63 + 2]
    np.save(tmp_path / "a.npy", array)
    cloud = read_points(tmp_path / "a.npy")
    assert cloud.field("time").tolist() == [300000000, 300000000]
    assert cloud.attributes["time"].tolist() == [300000001.125, 300000005.25]
    assert cloud.attributes["stamp"].tolist() == [2**63 + 1, 2**63 + 2]


def test_chosen_columns_and_stated_units_give_rows_in_metres(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("Nr;Rechtswert (mm);Hochwert (mm);Höhe (mm)\n7;1500;2000;250\n", "utf-8")
    with pytest.raises(ValueError, match="xyz="):
        read_points(path)
    cloud = read_points(path, xyz=("rechtswert", "Hochwert", 4))
    assert (cloud.positions.tolist(), cloud.to_rows().tolist()) == ([[1500, 2000, 250]], [[1.5, 2, 0.25, 7]])
    assert read_points(path, xyz=(2, 3, 4), units="cm").to_rows().tolist() == [[15, 20, 2.5, 7]]
