"""`optimize` never differs from running the model, whatever its Python does."""

import collections
import copy
import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import sparsefold.pytorch as sp
from backbones import Written, assert_alike, scan

pytestmark = pytest.mark.usefixtures("no_grad")


def point(device, value=1.0, batch=1):
    rows = torch.tensor([[sample, 1, 2, 3] for sample in range(batch)], dtype=torch.int32, device=device)
    return sp.SparseConvTensor(torch.full((batch, 1), value, device=device), rows, [8, 8, 8], batch)


def counting(device):
    return [point(device, value) for value in (1.0, 2.0, 3.0)]


def growing(device):
    return [point(device, batch=batch) for batch in (1, 2, 2)]


def plain(m, x):
    return m.conv(x).features


def remember(m, x):
    m.state.append(plain(m, x))
    return sum(m.state)


def next_member(m, call):
    if call == 0:
        m.state = torch.tensor([1.0, 10, 100], device=m.gain.device)[:, None].repeat(1, 27)
    nn.utils.vector_to_parameters(m.state[call], m.conv.parameters())


def zero_a_copy(m, x):
    pooled = m.pool(m.conv(x))
    pooled[:, :2].contiguous().mul_(0)
    return pooled


def write_to_a_copy(m, batch):
    batch = copy.copy(batch)
    batch["x"] = m.conv(batch["x"])
    return batch["x"].features


def take_turns(m, x):
    m.state.move_to_end(next(iter(m.state)))
    return plain(m, x) * next(iter(m.state))


def setting_or_default(m, x):
    try:
        return plain(m, x) * m.state["gain"]
    except KeyError:
        return plain(m, x)


Case = collections.namedtuple(
    "Case", "forward sums inputs before channels state", defaults=(counting, lambda m, call: None, 1, None)
)
CASES = {
    "frames in a deque": Case(remember, [1, 3, 6], state=collections.deque(maxlen=4)),
    "frames that leave a deque": Case(remember, [1, 3, 5], state=collections.deque(maxlen=2)),
    "the same, times the rows": Case(
        lambda m, x: remember(m, x) * len(x.features), [1, 3, 6], state=collections.deque()
    ),
    "an ordered dictionary": Case(take_turns, [2, 2, 6], state=collections.OrderedDict({1: 0, 2: 0})),
    "a caught KeyError": Case(
        setting_or_default, [1, 2, 30], counting, lambda m, i: i == 2 and m.state.update(gain=10), state={}
    ),
    "a set": Case(
        lambda m, x: plain(m, x) * (not m.state),
        [1, 0, 0],
        before=lambda m, i: i and m.state.add(1),
        state=set(),
    ),
    "another view of one storage": Case(plain, [1, 20, 300], before=next_member),
    "a foreach write": Case(
        plain, [-2, 8, -24], before=lambda m, _: torch._foreach_mul_([m.conv.weight.data], -2)
    ),
    "contiguous, then in place": Case(zero_a_copy, [2, 8, 8], growing, channels=4),
    "contiguous, then view": Case(
        lambda m, x: m.conv(x).dense().transpose(0, 1).contiguous().view(4, -1),
        [4, 8, 8],
        growing,
        channels=4,
    ),
    "a type test": Case(
        lambda m, x: plain(m, x) * (10 if type(x.batch_size) is int else 1), [10, 20, 20], growing
    ),
    "a copied dictionary": Case(
        write_to_a_copy,
        [2, 2, 2],
        lambda device: [{"x": point(device)}] * 3,
        lambda m, _: m.conv.weight.fill_(2),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_python_that_a_recording_would_miss(name, device):
    case = CASES[name]
    for prepare in (lambda model: model, sp.optimize):
        conv = sp.SubMConv3d(1, case.channels, 3, bias=False)
        nn.init.ones_(conv.weight)
        model = Written(case.forward, conv=conv, pool=sp.SparseGlobalAvgPool()).to(device)
        model.state, run, sums = copy.deepcopy(case.state), prepare(model), []
        for call, x in enumerate(case.inputs(device)):
            case.before(model, call)
            sums.append(run(x).sum().item())
        assert sums == case.sums


def test_a_patch_of_one_of_torchs_classes_is_followed(monkeypatch):
    model, x = Written(lambda m, x: m.last(m.a(x).features), last=nn.Sigmoid()), scan()
    fast = sp.optimize(model)
    fast(x)
    monkeypatch.setattr(nn.Sigmoid, "forward", lambda self, input: -input)
    assert_alike(fast(x), model(x))
    assert fast(x).min() < 0


# Random models. Each stage takes the model, its features and the earlier features on the same sites.


def through_a_view(m, f, earlier):
    f = f + 0
    view = f[:, 2:5]
    f.mul_(2)
    view.sub_(1)
    return f


def changing_an_earlier_one(m, f, earlier):
    total = f + earlier
    earlier.mul_(-1)
    return total + earlier


def with_history(m, f, earlier):
    m.history.append(f.mean(0))
    return f + sum(m.history)


def counting_calls(m, f, earlier):
    m.calls += 1
    return f if m.calls % 2 else -f


STAGES = [
    lambda m, f, earlier: F.relu(f, inplace=True),
    lambda m, f, earlier: F.silu(f) + earlier,
    lambda m, f, earlier: f.clone().add_(earlier).sigmoid_(),
    lambda m, f, earlier: f * m.gain,
    lambda m, f, earlier: f * earlier.tanh(),
    lambda m, f, earlier: F.layer_norm(f, [8], m.gain),
    lambda m, f, earlier: f.atan(),
    lambda m, f, earlier: torch.cat([f[:, 4:], earlier[:, :4]], 1),
    lambda m, f, earlier: f * 2 if m.flag else f - 1,
    lambda m, f, earlier: f * m.settings["scale"],
    lambda m, f, earlier: f + 1 if f.mean() > 0.1 else f,
    through_a_view,
    changing_an_earlier_one,
    with_history,
    counting_calls,
]
EDITS = [
    *[lambda m: None] * 5,
    lambda m: m.b.weight.data.mul_(-1),
    lambda m: torch._foreach_add_([m.gain.data, m.a[1].running_mean], 0.5),
    lambda m: setattr(m.down, "weight", nn.Parameter(m.down.weight.flip(1))),
    lambda m: setattr(m, "flag", not m.flag),
    lambda m: m.settings.update(scale=m.settings["scale"] + 1),
    lambda m: m.history.clear(),
]


def random_forward(choices):
    layers = [(choices.random() < 0.4, choices.sample(STAGES, 2)) for _ in range(2)]

    def forward(m, x):
        x = m.a(x)
        outputs = [x]
        for descends, stages in layers:
            y = m.down(x) if descends else m.b(x)
            features = first = y.features * 1
            for stage in stages:
                features = stage(m, features, first)
            y = y.replace_feature(features)
            x = m.up(y) if descends else m.b(y)
            x.indice_dict = {"fine": x.indice_dict["fine"]}
            outputs.append(first)
        return x, outputs

    return forward


@pytest.mark.parametrize("seed", range(8))
def test_random_models_with_state_branches_and_edits(seed, device):
    choices = random.Random(seed)
    eager = Written(random_forward(choices)).to(device)
    eager.flag, eager.settings, eager.history, eager.calls = (
        False,
        {"scale": 2},
        collections.deque(maxlen=1),
        0,
    )
    other = copy.deepcopy(eager)
    fast = sp.optimize(other)
    for _ in range(7):
        x, edit = (
            scan(device, choices.randrange(50, 200), batch=choices.choice([2, 3])),
            choices.choice(EDITS),
        )
        edit(eager)
        edit(other)
        assert_alike(fast(x), eager(x))
        assert_alike([other.calls, *other.history], [eager.calls, *eager.history])
    assert fast.report.native
