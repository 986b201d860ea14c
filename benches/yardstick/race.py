"""Time one engine with spconv's interface on eight layers and three networks.

    python race.py spconv.pytorch --scenes DIR --json spconv.json
    python race.py sparsefold.pytorch --scenes DIR --json ours.json --against spconv.json

`--suite widths` times the forward pass at every eighth width from 24 to 512, and a U-Net of unusual widths.

Run both on one machine, back to back. `wall` is the median time of a synchronised call after
warm-up and `kernels` the time that the GPU was busy, in milliseconds. Judge layers by `kernels`
and networks by `wall`. A network meets another scan at each call, and builds its maps anew.

`error` is a layer's distance from float64, gradients included, or a network's from the outputs
in --against. A result past its tolerance is marked DISAGREES, and the exit status is 1.
"""

import argparse
import importlib
import itertools
import json
import re
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import checks
import networks
import scenes
import torch

LAYER_SCENES = (("nuscenes", 2), ("bunny", 2))
LAYER_WIDTHS = (32, 64, 128, 256)
LAYER_PARTS = ("map+forward", "forward", "forward+backward")
NETWORKS = (("second", "kitti", 4), ("centerpoint", "nuscenes", 5), ("unet", "scannet", 6))
SWEPT_WIDTHS = range(24, 513, 8)
ODD_NETWORKS = (("odd_unet", "scannet", 6),)
TRAINING_BATCH = 4
TURNS = (0, 0.05, 0.1)

Row = dict[str, Any]
Step = Callable[[], Any]
Case = tuple[str, Step, Callable[[], Row]]  # name, the timed call, and a check to run after the timing


def layer_cases(sp: ModuleType, args: argparse.Namespace) -> Iterator[Case]:
    for name, size in LAYER_SCENES:
        batch = scenes.load(args.scenes, name, size if args.device == "cuda" else 1)
        for width in LAYER_WIDTHS:
            labels = [f"layer/{name}/{width}/{part}" for part in LAYER_PARTS]
            if any(re.search(args.only, label) for label in labels):
                yield from ((label, *case) for label, case in zip(labels, one_layer(sp, args, batch, width)))


def width_cases(sp: ModuleType, args: argparse.Namespace) -> Iterator[Case]:
    for name, size in LAYER_SCENES:
        batch = scenes.load(args.scenes, name, size if args.device == "cuda" else 1)
        for width in SWEPT_WIDTHS:
            if re.search(args.only, label := f"width/{name}/{width}"):
                yield label, *next(itertools.islice(one_layer(sp, args, batch, width), 1, None))
    yield from network_cases(sp, args, ODD_NETWORKS)


def one_layer(sp: ModuleType, args: argparse.Namespace, batch: scenes.Batch, width: int) -> Iterator[tuple]:
    torch.manual_seed(0)
    indices = torch.from_numpy(batch.indices).to(args.device)
    serving, learning = (
        sp.SubMConv3d(width, width, 3, bias=False, indice_key="map").to(args.device, args.dtype).train(mode)
        for mode in (False, True)
    )
    learning.load_state_dict(serving.state_dict())
    features = torch.randn(len(indices), width, device=args.device).to(args.dtype)
    upstream = torch.randn_like(features)

    def fresh() -> Any:
        return sp.SparseConvTensor(features, indices.clone(), batch.shape, batch.size)

    with torch.no_grad():
        mapped = serving(fresh()).replace_feature(features)

    def check(step: Step) -> Row:
        pairs = list(checks.neighbours(indices))
        errors = map(checks.distance, step(), checks.exact_layer(pairs, features, serving.weight, upstream))
        worst = float(torch.tensor(list(errors)).max())
        return {"voxels": len(indices), "pairs": sum(len(rows) for rows, _ in pairs), "error": worst}

    serve = torch.no_grad()(lambda x: [serving(x).features])
    for step in (lambda: serve(fresh()), lambda: serve(mapped)):
        yield step, lambda step=step: check(step)

    tracked = learning(fresh()).replace_feature(features.clone().requires_grad_())

    def train() -> list[torch.Tensor]:
        out = learning(tracked).features
        return [out, *torch.autograd.grad(out, (tracked.features, learning.weight), upstream)]

    yield train, lambda: check(train)


def network_cases(sp: ModuleType, args: argparse.Namespace, table: tuple = NETWORKS) -> Iterator[Case]:
    for (network, name, channels), training in itertools.product(table, (False, True)):
        label = f"network/{network}/{'train' if training else 'infer'}"
        if re.search(args.only, label):
            yield (
                label,
                *one_network(sp, args, getattr(networks, network)(sp, channels), name, channels, training),
            )


def one_network(
    sp: ModuleType, args: argparse.Namespace, model: torch.nn.Module, name: str, channels: int, training: bool
) -> tuple:
    torch.manual_seed(0)
    for key, weight in model.named_parameters():
        if weight.dim() > 1:
            torch.nn.init.normal_(weight, std=(2 / weight[0].numel()) ** 0.5)
        else:
            torch.nn.init.normal_(weight, mean=0 if key.endswith("bias") else 1, std=0.2)
    size = TRAINING_BATCH if training and args.device == "cuda" else 1
    batches = [scenes.load(args.scenes, name, size, turn) for turn in TURNS]
    dtype = torch.float32 if training else args.dtype
    inputs = [
        (
            torch.randn(len(b.indices), channels).to(args.device, dtype),
            torch.from_numpy(b.indices).to(args.device),
            b.shape,
        )
        for b in batches
    ]

    # One pass gives batch norm real statistics, as a trained model has.
    for norm in model.modules():
        if isinstance(norm, torch.nn.BatchNorm1d):
            norm.momentum = 1
    with torch.no_grad():
        model.to(args.device)(sp.SparseConvTensor(inputs[0][0].float(), *inputs[0][1:], size))
    model.to(dtype).train(training)
    if args.int8 and not training:
        model = sp.optimize(model, int8=sp.Int8([sp.SparseConvTensor(*inputs[0], size)]))
    elif args.optimize:
        model = sp.optimize(model)

    def run(features: torch.Tensor, indices: torch.Tensor, shape: list[int]) -> Any:
        with (
            torch.set_grad_enabled(training),
            torch.autocast(args.device, args.dtype, enabled=dtype != args.dtype),
        ):
            out = model(sp.SparseConvTensor(features, indices.clone(), shape, size))
        if training:
            model.zero_grad()
            out.features.float().square().mean().mul(1024).backward()
        return out

    def check() -> Row:
        out = run(*inputs[-1])
        return {
            "voxels": len(inputs[-1][0]),
            "rows": len(out.indices),
            "sketch": checks.sketch(out.features, out.indices),
        }

    turns = itertools.cycle(inputs)
    return lambda: run(*next(turns)), check


def wall_time(step: Step, device: str) -> Row:
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    warm_ups, repeats = (6, 27) if device == "cuda" else (1, 3)
    times = []
    for _ in range(warm_ups + repeats):
        wait()
        start = time.perf_counter()
        step()
        wait()
        times.append((time.perf_counter() - start) * 1e3)
    return {"wall": statistics.median(times[warm_ups:])}


def gpu_cost(step: Step) -> Row:
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(3):
            step()
        torch.cuda.synchronize()
    events = [event for event in profile.events() if event.device_type == torch.autograd.DeviceType.CUDA]
    return {
        "kernels": sum(event.device_time for event in events) / 3e3,
        "launches": len(events) // 3,
        "peak_mib": (torch.cuda.max_memory_allocated() - before) / 2**20,
    }


def compare(row: Row, rivals: list[Row], dtype: torch.dtype) -> None:
    """Add the speed-ups over the fastest rival to `row`, and mark a wrong answer."""
    for figure in ("wall", "kernels"):
        if rivals and figure in row:
            row[f"{figure}_speedup"] = min(rival[figure] for rival in rivals) / row[figure]
    if "sketch" in row and rivals:
        row["error"] = checks.distance(torch.tensor(row["sketch"]), torch.tensor(rivals[0]["sketch"]))
    tolerance = checks.NETWORK_TOLERANCE if "sketch" in row else checks.LAYER_TOLERANCE
    if not row.get("error", 0) < tolerance[dtype]:
        row["DISAGREES"] = True


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("engine", help="module to import, such as spconv.pytorch")
    parser.add_argument("--suite", choices=("layers", "networks", "all", "widths"), default="all")
    parser.add_argument("--only", default="", help="a regular expression: time only the cases that it finds")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--dtype", help="default: float16 on a GPU, float32 on the CPU")
    parser.add_argument(
        "--optimize", action="store_true", help="pass the networks through the engine's optimize()"
    )
    parser.add_argument("--int8", action="store_true", help="optimise inference, calibrated for int8")
    parser.add_argument("--scenes", type=Path, required=True, help="the folder of scans")
    parser.add_argument("--json", type=Path)
    parser.add_argument(
        "--against", type=Path, nargs="*", default=[], help="other engines' results; the fastest counts"
    )
    args = parser.parse_args()
    args.dtype = getattr(torch, args.dtype or ("float16" if args.device == "cuda" else "float32"))

    sp = importlib.import_module(args.engine)
    hardware = torch.cuda.get_device_name() if args.device == "cuda" else f"{torch.get_num_threads()} threads"
    setup = f"{args.dtype} on {hardware}"
    peers = [json.loads(path.read_text()) for path in args.against]
    if others := {row["setup"] for peer in peers for row in peer.values()} - {setup}:
        sys.exit(f"this run is {setup}, but --against holds {others}")
    suites = {
        "layers": [layer_cases],
        "networks": [network_cases],
        "all": [layer_cases, network_cases],
        "widths": [width_cases],
    }
    cases = itertools.chain(*(suite(sp, args) for suite in suites[args.suite]))
    timed = [(case, wall_time(case[1], args.device)) for case in cases if re.search(args.only, case[0])]

    # The profiler slows every later launch in its process, so it comes after all the timing.
    for (name, step, check), row in timed:
        row |= (gpu_cost(step) if args.device == "cuda" else {}) | check()
        dtype = torch.int8 if args.int8 and name.endswith("/infer") else args.dtype
        compare(row, [peer[name] for peer in peers if name in peer], dtype)
        shown = (
            f"{k}={v:.4g}" if isinstance(v, float) else f"{k}={v}" for k, v in row.items() if k != "sketch"
        )
        print(f"{name:38}", *shown, flush=True)
    if args.json:
        args.json.write_text(json.dumps({case[0]: row | {"setup": setup} for case, row in timed}))
    sys.exit(any("DISAGREES" in row for _, row in timed))


if __name__ == "__main__":
    main()
