"""`optimize` in training mode, compared with a copy of the model that PyTorch runs."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import sparsefold.pytorch as sp
from backbones import Residual, Written, assert_alike, plain, scan, unit
from samples import assert_near, assert_same, torch_operations
from sparsefold._graph import gradients, training
from sparsefold._graph.arguments import dense_tensors


class UNet(sp.SparseModule):
    def __init__(self):
        super().__init__()
        self.stem, self.block = plain(4, 8, "fine"), Residual(8, 16, "coarse")
        self.down = unit(sp.SparseConv3d(8, 8, 2, 2, bias=False, indice_key="down"))
        self.up, self.head = sp.SparseInverseConv3d(16, 8, 2, "down"), nn.Linear(16, 4)

    def forward(self, x):
        skip = self.stem(x)
        coarse = self.block(self.down(skip))
        features = torch.cat((self.up(coarse).features.relu(), skip.features), 1)
        return skip.replace_feature(self.head(features)), coarse


class Twins:
    """A model that is optimised, and a copy that is not."""

    def __init__(self, model):
        self.eager, self.fast = copy.deepcopy(model.train()), sp.optimize(model)

    def __iter__(self):
        return iter((self.fast, self.eager))

    def compare(self, step, tolerance=1e-4):
        """`step(model)` must return the same for both, and leave the same gradients and buffers."""
        for model in self:
            model.zero_grad()
        assert_alike(*map(step, self), tolerance)
        ours, theirs = ([parameter.grad for parameter in model.parameters()] for model in self)
        assert [each is None for each in ours] == [each is None for each in theirs]
        # A bias before a norm has a gradient of zero, whose rounding can only be measured against the others.
        ours, theirs = ([each.flatten() for each in found if each is not None] for found in (ours, theirs))
        assert_near(torch.cat(ours), torch.cat(theirs), tolerance)
        assert_near(*([buffer.float() for buffer in model.buffers()] for model in self), tolerance)


def loss_of(result):
    floats = [tensor.float() for tensor in dense_tensors(result) if tensor.is_floating_point()]
    return sum(
        (tensor - torch.linspace(-1, 1, tensor.shape[-1]).to(tensor)).square().sum() for tensor in floats
    )


def stepping(x, run=lambda model, x: model(x)):
    def step(model):
        features = x.features.clone().requires_grad_()
        result = run(model, x.replace_feature(features))
        loss_of(result).backward()
        return result, features.grad

    return step


def nodes_of(tensor):
    """The names of the nodes of torch's graph that lead to a tensor, bar those of its leaves."""
    found, pending = {}, [tensor.grad_fn]
    while pending:
        if (node := pending.pop()) and node not in found and not hasattr(node, "variable"):
            found[node] = node.name()
            pending += [earlier for earlier, _ in node.next_functions]
    return [*found.values()]


def small_scan(device, rows=300):
    return scan(device, rows, (8, 8, 8))


def test_a_segment_is_one_node_with_eager_gradients(device):
    twins, x = Twins(UNet().to(device)), small_scan(device)
    for each in (x, small_scan(device, 0), scan(device, 500, (8, 8, 8), 3)):
        twins.compare(stepping(each))
    assert twins.fast.report.whole
    x = x.replace_feature(x.features.clone().requires_grad_())
    with torch_operations() as names:
        coarse = twins.fast(x)[1].features
    twins.eager(x)
    assert not any("batch_norm" in name or "relu" in name for name in names)
    assert nodes_of(coarse).count("_SegmentPartBackward") == 1

    def unused_output(model):
        loss_of(model(x)[1]).backward()

    def accumulation(model):
        for result in [model(x), model(x)]:
            loss_of(result).backward()
        return nn.utils.clip_grad_norm_(model.parameters(), 1.0)

    def two_passes(model):
        loss = loss_of(model(x))
        loss.backward(retain_graph=True)
        loss.backward()
        with pytest.raises(RuntimeError, match="second time"):
            loss.backward()

    def gradient_penalty(model):
        [slope] = torch.autograd.grad(loss_of(model(x)), x.features, create_graph=True)
        slope.square().sum().backward()
        return slope

    def changed_indices(model):
        own = sp.SparseConvTensor(x.features, x.indices.clone(), x.spatial_shape, x.batch_size)
        result = model(own)
        for indices in (own.indices, result[1].indices):
            indices.zero_()
        loss_of(result).backward()

    for step in (unused_output, accumulation, two_passes, gradient_penalty, changed_indices):
        twins.compare(step)

    def reentrant(model, x):
        return checkpoint(lambda f: model(x.replace_feature(f))[0].features, x.features, use_reentrant=True)

    twins.compare(stepping(x.replace_feature(x.features.detach()), reentrant))
    assert twins.fast.report.whole
    plain_x = x.replace_feature(x.features.detach())
    twins.compare(stepping(plain_x, lambda model, x: checkpoint(model, x, use_reentrant=False)))

    # The coarse level of this scan has one row, which torch's norm refuses after the stem's has moved.
    indices = torch.tensor([[0, 0, 0, 0], [0, 0, 0, 1]], dtype=torch.int32, device=device)
    for model in twins:
        with pytest.raises(ValueError, match="more than 1 value"):
            model(sp.SparseConvTensor(x.features[:2].clone(), indices, [8, 8, 8], 2))
    twins.compare(stepping(plain_x))

    loss = loss_of(twins.fast(x))
    with torch.no_grad():
        twins.fast.up.weight.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_the_loss_follows_the_eager_curve(device):
    twins, scans = Twins(UNet().to(device)), [small_scan(device, rows) for rows in (150, 200, 250)]
    again = copy.deepcopy(twins.fast.state_dict())

    def curve(model, steps):
        optimizer, losses = torch.optim.AdamW(model.parameters(), 2e-3), []
        for step in range(steps):
            x = scans[step % len(scans)]
            optimizer.zero_grad()
            loss = F.cross_entropy(model(x)[0].features, x.features.argmax(1))
            loss.backward()
            optimizer.step()
            losses.append(loss.detach())
        return torch.stack(losses)

    ours, theirs = (curve(model, 200) for model in twins)
    assert twins.fast.report.whole
    assert theirs[-1] < theirs[0] / 10
    assert_near(ours, theirs, 5e-3)
    twins.fast.load_state_dict(again)
    assert_same(curve(twins.fast, 20), ours[:20])

    with torch.no_grad():
        twins.eager.load_state_dict(twins.fast.state_dict())
        assert_alike(*(model.eval()(scans[0]) for model in twins))
    assert twins.fast.report.whole


def test_autocast_with_a_scaler_in_parts(device, monkeypatch):
    monkeypatch.setattr(gradients, "_PART_BYTES", 1024)
    model = sp.SparseSequential(
        *(
            layer
            for width in (4, 8, 8)
            for layer in (sp.SubMConv3d(width, 8, 3), nn.BatchNorm1d(8), nn.Tanh())
        )
    )
    twins, x, events = Twins(model.to(device)), small_scan(device), []

    def step(model):
        scaler, optimizer = (
            torch.amp.GradScaler(device, init_scale=8),
            torch.optim.SGD(model.parameters(), 1e-4),
        )
        with torch.autocast(device, torch.float16):
            features = model(x).features
        events.append(nodes_of(features))
        scaler.scale(loss_of(features)).backward()
        scaler.step(optimizer)
        return features, model[0].weight.detach()

    twins.compare(step, 1e-2)
    assert len(events[0]) > 1
    assert {*events[0]} == {"_SegmentPartBackward"}

    # The last layer's gradient has arrived before the first layer's part starts.
    twins.fast.zero_grad()
    with torch.autocast(device, torch.float16):
        features = twins.fast(x).features
    first = features.grad_fn
    while hasattr(earlier := first.next_functions[0][0], "step"):
        first = earlier
    first.register_prehook(lambda _: events.append([model[at].weight.grad is None for at in (0, 6)]))
    loss_of(features).backward()
    assert events[-1] == [True, False]


def rowwise(m, x):
    y = m.a(x)
    f = m.frozen(m.b(y).features).relu()
    f = m.prelu(m.layer_norm(f) * m.gain - 0.5 * y.features)
    f = torch.cat([F.gelu(f[:, :4]), f[:, 4:] * f[:, :4].sigmoid()], 1)
    y = m.pool(m.b(y.replace_feature(m.bare(f))))
    return m.mean(y), y.dense()


def divided(m, x):
    y = m.a(x.replace_feature(m.first(x.features)))
    m.unread(y.features)
    f = m.twice(y.features).softmax(1) + y.features.detach() + F.relu6(y.features).abs()
    y = m.up(m.down(y.replace_feature(m.twice(f))))
    return F.dropout(y.features, 0.5, m.training)


def merged(m, x):
    fine = m.a(x)
    coarse = m.down(fine)
    coarse.indices[:, 1:] *= 2
    indices, features = torch.cat([fine.indices, coarse.indices]), torch.cat([fine.features, coarse.features])
    cells, inverse = torch.unique(indices[:, [0, 2, 3]], dim=0, return_inverse=True)
    sums = features.new_zeros(len(cells), 8).index_add_(0, inverse, features)
    y = m.flat(sp.SparseConvTensor(sums, cells, fine.spatial_shape[1:], x.batch_size))
    keep = y.features[:, 0] > 0
    return y.features[keep], y.indices[keep]


def test_other_layers(device):
    layers = {"frozen": nn.BatchNorm1d(8), "layer_norm": nn.LayerNorm(8), "prelu": nn.PReLU()}
    layers |= {"bare": nn.BatchNorm1d(8, affine=False, track_running_stats=False)}
    twins = Twins(
        Written(rowwise, **layers, pool=sp.SparseMaxPool3d(2), mean=sp.SparseGlobalAvgPool()).to(device)
    )
    for model in twins:
        model.frozen.eval().running_mean.fill_(0.1)
        model.a[0].requires_grad_(False)
    twins.compare(stepping(small_scan(device)))
    assert twins.fast.report.native == {"": []}


def test_merged_and_pruned_rows(device):
    twins = Twins(Written(merged, flat=sp.SubMConv2d(8, 8, 3)).to(device))
    twins.compare(stepping(small_scan(device)))
    assert twins.fast.report.whole


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("function", [None, rowwise, merged])
def test_a_replayed_step_has_the_bits_of_a_direct_one(gpu, monkeypatch, function, dtype):
    class Watched:
        def __init__(self, *arguments, native=training.TrainingGraph):
            self.graph = native(*arguments)
            self.readers = self.graph.readers

        def forward(self, input, tensors, wanted, shared):
            # A pass that names no stops is never replayed.
            found = self.graph.forward(input, tensors, wanted if may_replay else (*wanted[:2], ()), shared)
            replays.append(found[1].is_replayed)
            return found

    def usual(model, x):
        loss_of(model(x)).backward()

    def accumulation(model, x):
        (loss_of(model(x)) + loss_of(model(x.replace_feature(-x.features)))).backward()

    def two_passes(model, x):
        loss = loss_of(model(x))
        loss.backward(retain_graph=True)
        loss.backward()

    def first_output(model, x):
        loss_of(next(iter(dense_tensors(model(x))))).backward()

    monkeypatch.setattr(training, "TrainingGraph", Watched)
    monkeypatch.setattr(gradients, "_PART_BYTES", 1024)
    layers = {"frozen": nn.BatchNorm1d(8), "layer_norm": nn.LayerNorm(8), "prelu": nn.PReLU()}
    layers |= {"bare": nn.BatchNorm1d(8), "pool": sp.SparseMaxPool3d(2), "mean": sp.SparseGlobalAvgPool()}
    model = (Written(function, **layers, flat=sp.SubMConv2d(8, 8, 3)) if function else UNet()).to(gpu).train()
    models, replays = [sp.optimize(copy.deepcopy(model)) for _ in range(2)], []
    scans = {rows: scan(gpu, rows) for rows in (600, 580, 1000, 3000, 0)}
    steps = [(usual, rows) for rows in (600, 600, 580, 1000, 1000, 3000, 3000, 0, 600)]
    steps += [(step, 600) for step in (accumulation, two_passes, usual, usual, first_output, usual, usual)]
    for step, rows in steps:
        found = []
        for may_replay, model in enumerate(models):  # noqa: B007
            model.zero_grad()
            x = scans[rows].replace_feature(scans[rows].features.clone().requires_grad_())
            with torch.autocast(gpu, torch.float16, enabled=dtype == torch.float16):
                step(model, x)
            grads = [each.grad for each in (x.features, *model.parameters()) if each.grad is not None]
            found.append([each.nan_to_num() for each in (*grads, *model.buffers())])
        assert_same(*found)
    # The rows that a mask keeps cannot be told ahead, and under autocast PReLU divides a model.
    if function is None or (function is rowwise and dtype == torch.float32):
        assert sum(replays) >= 8


def seeded(model, x):
    torch.manual_seed(1)
    return model(x)


def test_what_stays_in_pytorch_runs_once(device):
    norms = {"first": nn.BatchNorm1d(4), "unread": nn.BatchNorm1d(8), "twice": nn.BatchNorm1d(8)}
    twins = Twins(Written(divided, **norms).to(device))
    for _ in range(2):
        twins.compare(stepping(small_scan(device), seeded))
    assert {"batch_norm", "softmax", "detach", "relu6", "abs", "dropout"} <= {*twins.fast.report.native[""]}
    assert twins.fast.twice.num_batches_tracked == 4


def test_no_grad_around_work_on_indices_changes_nothing(device):
    def forward(m, x):
        with torch.no_grad():
            indices = x.indices.flip(0)
        return m.b(m.a(sp.SparseConvTensor(x.features, indices, x.spatial_shape, x.batch_size)))

    twins = Twins(Written(forward).to(device))
    twins.compare(stepping(small_scan(device)))
    assert twins.fast.report.whole


def without_gradients(m, x):
    with torch.no_grad():
        y = m.b(m.down(x.replace_feature(x.features.repeat(1, 2))))
    return m.up(y)


@pytest.mark.parametrize(
    ("function", "options", "reason"),
    [
        (without_gradients, {}, "stops gradients"),
        (lambda m, x: m.up(m.down(m.a(x))), {"dtype": torch.float16}, "serve only inference"),
        (lambda m, x: m.b(y := m.a(x)).features + m.shared(y.features), {}, "shared shares its statistics"),
    ],
)
def test_what_is_refused_has_eager_gradients(function, options, reason):
    twins, x = (
        Twins(Written(function, **({"shared": nn.SyncBatchNorm(8)} if "shared" in reason else {}))),
        small_scan("cpu"),
    )
    twins.fast = sp.optimize(twins.fast, **options)
    twins.compare(lambda model: loss_of(model(x)).backward())
    assert reason in twins.fast.report.in_pytorch[""]
