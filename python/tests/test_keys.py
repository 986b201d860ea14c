"""Which rulebooks and sites are shared, and that none is ever stale."""

import contextlib
import copy
import pickle

import pytest
import torch

import sparsefold.pytorch as sp
from samples import assert_same, hourglass, scatter, step

MODES = [contextlib.nullcontext, torch.inference_mode]


def afresh(x):
    return sp.SparseConvTensor(x.features, x.indices.clone(), x.spatial_shape, x.batch_size)


@pytest.fixture
def subm(device):
    return sp.SubMConv3d(16, 16, 3).to(device)


@pytest.fixture
def down(device):
    return sp.SparseConv3d(16, 16, 3, 2, 1, indice_key="down").to(device)


def test_a_key_is_seen_downstream_only(device):
    x, layer = scatter(device), sp.SubMConv3d(16, 16, 3, indice_key="a").to(device)
    y = layer(x)
    assert x.indice_dict == {}
    assert layer(y).find_indice_pair("a") is y.find_indice_pair("a")
    assert layer(x).find_indice_pair("a") is not y.find_indice_pair("a")
    assert y.find_indice_pair("b") is None
    assert y.find_indice_pair(None) is None


def test_a_pass_leaves_nothing_on_its_input(device):
    x = scatter(device)
    before = dict(vars(x))
    hourglass(device)(x).dense()
    assert vars(x).keys() == before.keys()
    assert all(vars(x)[name] is value for name, value in before.items())


@pytest.mark.parametrize("mode", MODES)
def test_layers_on_one_level_share_their_sites(device, subm, down, mode):
    with mode():
        coarse = down(scatter(device))
        assert subm(subm(coarse))._sites is coarse._sites


def _scale(x):
    x.indices[:, 1:] *= 2


def _assign(x):
    x.indices = x.indices.flip(0)


def _swap_memory(x):
    x.indices.data = x.indices.flip(0)


def _shrink_grid(x):
    x.spatial_shape[0] = 3


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("change", [_scale, _assign, _swap_memory, _shrink_grid])
@pytest.mark.parametrize("after", ["subm", "down"])
def test_a_later_layer_sees_changed_indices(device, subm, down, after, change, mode):
    last = sp.SparseConv3d(16, 16, 3, 2, 1).to(device)
    with mode():
        x = {"subm": subm, "down": down}[after](scatter(device))
        change(x)
        got, expected = last(subm(x)), last(subm(afresh(x)))
    assert_same((got.features, got.indices), (expected.features, expected.indices))


def test_backward_uses_the_indices_that_forward_saw(device, down):
    def then_overwrite(x):
        y = down(x)
        x.indices.zero_()
        y.indices.zero_()
        return y

    x = scatter(device)
    assert_same(step(down, afresh(x), then_overwrite), step(down, x))


def test_weights_written_through_data_take_effect(device, subm):
    x = scatter(device)
    subm(x)
    subm.weight.data.zero_()
    assert_same(subm(x).features, subm.bias.expand(150, 16))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
@pytest.mark.parametrize("kind", [sp.SparseConv3d, sp.SparseConvTranspose3d])
def test_a_copied_tensor_keeps_its_keys(device, kind, duplicate):
    encoder = sp.SparseSequential(
        sp.SubMConv3d(16, 16, 3, indice_key="fine"), kind(16, 16, 3, 2, 1, indice_key="down")
    ).to(device)
    decoder = sp.SparseSequential(sp.SparseInverseConv3d(16, 16, 3, "down"), encoder[0]).to(device)
    with torch.no_grad():
        coarse = encoder(scatter(device))
        assert_same(decoder(duplicate(coarse)).features, decoder(coarse).features)


def test_misused_keys_are_named(device, down):
    coarse = sp.SubMConv3d(16, 16, 3, indice_key="same").to(device)(down(scatter(device)))
    fewer = coarse.replace_feature(coarse.features[:5])
    fewer.indices = coarse.indices[:5]
    for layer, x, message in [
        (down, coarse, "'down' is taken"),
        (sp.SubMConv3d(16, 16, 3, indice_key="down"), coarse, "'down' belongs"),
        (sp.SubMConv3d(16, 16, 3, dilation=2, indice_key="same"), coarse, r"'same'.*dilation"),
        (sp.SubMConv3d(16, 16, 3, indice_key="same"), fewer, r"'same'.*row count.* 5;"),
        (sp.SparseInverseConv3d(16, 16, 3, "typo"), coarse, r"'typo' is not one of \['down'\]"),
        (sp.SparseInverseConv3d(16, 16, 3, "same"), coarse, "'same' is not one of"),
        (sp.SparseInverseConv3d(16, 16, 2, "down"), coarse, r"'down'.*kernel size"),
        (sp.SparseInverseConv3d(16, 16, 3, "down"), fewer, r"'down'.*row count.* 5;"),
    ]:
        with pytest.raises(ValueError, match=message):
            layer.to(device)(x)
