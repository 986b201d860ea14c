"""A model's kernels are compiled together, at its first layer."""

import json

from samples import output_of

# Prints the kernels that the cache gains after the first layer, and the results.
PROGRAM = """
import json, os, sys, torch, sparsefold, samples

place, device = sys.argv[1:]
torch.manual_seed(0)
model, x, late = samples.hourglass(place), samples.scatter(place), []
kernels = lambda: {*os.listdir(os.path.join(os.environ["SPARSEFOLD_CACHE_DIR"], "kernels"))}
model[0].register_forward_hook(lambda *_: late.append(kernels()))
with sparsefold.policy(device=device or None):
    results = samples.step(model, x)
print(json.dumps([sorted(late[0]), sorted(kernels() - late[0]), [each.tolist() for each in results]]))
"""


def check_first_step(folder, place, device):
    (early, late, cold), (*_, warm) = (
        json.loads(output_of("-c", PROGRAM, place, device, SPARSEFOLD_CACHE_DIR=str(folder)))
        for _ in range(2)
    )
    assert any(name.startswith("pair_gemm") for name in early)
    assert not [name for name in late if "gemm" in name]
    assert cold == warm


def test_the_first_layer_compiles_for_the_others(gpu, tmp_path):
    check_first_step(tmp_path, gpu, "")


def test_the_first_layer_compiles_for_the_others_on_opencl(opencl, tmp_path):
    check_first_step(tmp_path, "cpu", opencl)
