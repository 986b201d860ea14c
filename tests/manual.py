"""Runs the commands and programs of the manual, and every example in the command's help.

    tests/manual.py FOLDER

The files that they name are made in FOLDER, on a small scale, and whatever asks for a GPU runs on the CPU.
The `sparsefold` on the path must be a debug build, since the Rust passages are checked against the libraries
beside it. The first program on each front's page runs in python/tests/test_manual.py.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import laspy
import numpy as np

CHECKOUT = Path(__file__).resolve().parents[1]
PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md")), *CHECKOUT.glob("examples/*/README.md")]
STREET = CHECKOUT / "examples/street/street.safetensors"

# What makes a command run in a moment on a machine with no GPU, as patterns and their replacements.
SHORTCUTS = {
    r"(cuda|hip|opencl):0(,cuda:1)?": "cpu",
    r"^sparsefold conform((?: --\S+| cpu| >.*)*)$": r"sparsefold conform pitfalls/duplicates\1",
    r"^sparsefold (tune|bench)(?= --|$)": r"sparsefold \1 000000.bin",
    r"--rows \S+": "--rows 100,200",
    r"^sparsefold compile (--target \w+(?: --json)?)$": r"sparsefold compile \1 --only radix_sort",
    r"--model \S+(?= --target)": "--model model.safetensors",
    r"failures/\S+": "failures/*.json",
}

# What the manual's shorter passages of Python take for granted.
PYTHON_CONTEXT = """
from pathlib import Path
example, scans, first_batches, old_state, target, layer = x, [x], [x], {}, x, model[0]
points, loss, fine_tune = points.numpy(), lambda y: y.features.sum(), lambda model: None
model = spconv.SparseSequential(body=model, head=spconv.SubMConv3d(2, 2, 3))
"""

# The same for Rust.
RUST_CONTEXT = """
fn passage_NUMBER(
    device: Device, rulebook: Rulebook, scales: Tensor, scale: Tensor, bias: Tensor, skip: Tensor,
    input: Tensor, weight: Tensor, features: Tensor, points: Tensor,
    input_scale: f32, skip_scale: f32, output_scale: f32,
    scans: Vec<(Sites, Tensor, Tensor)>, gradient_of_loss: fn(&Tensor, &Tensor) -> Result<Tensor>,
) -> std::result::Result<(), Box<dyn std::error::Error>> {
PASSAGE
    Ok(())
}
"""


def passages(page: Path, language: str) -> list[str]:
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def shell(line: str, **variables: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(["bash", "-c", line], env=os.environ | variables, capture_output=True, text=True)


def make_files() -> None:
    """A patch of road under every name that an example reads."""
    road = np.array([[5 + n % 15 / 10, n // 15 / 10, -1.7, 0.3] for n in range(225)], np.float32)
    road.tofile("000000.bin")
    np.pad(road, [(0, 0), (0, 2)]).tofile("scannet.bin")
    np.pad(road, [(0, 0), (0, 1)]).astype(np.float16).tofile("sweeps.bin")
    np.savetxt("points.csv", road, delimiter=",", header="x,y,z,intensity", comments="")
    np.savetxt("kataster.csv", road[:, :3], delimiter=";", header="Rechtswert;Hochwert;Höhe", comments="")
    np.savetxt("stakeout.txt", road[:, [3, 1, 0, 2]])
    np.save("voxels.npy", [[0, 1, n // 15, n % 15] for n in range(225)])
    survey = laspy.create(point_format=6)
    survey.x, survey.y, survey.z = road[:, :3].T
    survey.write("survey.laz")
    for name in "street.safetensors", "aerial.safetensors", "examples/street/street.safetensors":
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(STREET, name)
    for folder in "scans", ".zfunc", ".config/fish/completions":
        Path(folder).mkdir(parents=True)
    shell(f"sparsefold run 000000.bin --model {STREET} --out scan.pcd --out scans/a.pcd --out street.ply")
    Path("impossible.toml").write_text("['*']\nthreads.min = 2")
    shell(
        "sparsefold run scan.pcd", SPARSEFOLD_CONSTRAINTS="impossible.toml", SPARSEFOLD_FAILURE_DIR="failures"
    )
    Path("limits.toml").write_text("['*']\nthreads.max = 256")


def check_python() -> None:
    names: dict[str, object] = {}
    exec(passages(CHECKOUT / "docs/start.md", "python")[0], names)
    exec(PYTHON_CONTEXT, names)
    for page in "deployment", "tuning", "formats":
        for passage in passages(CHECKOUT / f"docs/{page}.md", "python"):
            exec(passage, dict(names))
    # Later commands run the file that the first program wrote.
    exec(passages(CHECKOUT / "docs/start.md", "python")[0], {})


def check_rust() -> None:
    """The one whole program is an example that the tests run, and the other passages must compile."""
    example = (CHECKOUT / "crates/sparsefold/examples/encoder_decoder.rs").read_text()
    assert example.endswith(passages(CHECKOUT / "docs/rust.md", "rust")[0]), (
        "rust.md's program is not the example"
    )
    text = "#![allow(unused)]\nuse sparsefold_net::*;\n"
    parts = [part for page in PAGES for part in passages(page, "rust")]
    for number, part in enumerate(part for part in parts if not re.search("fn main|MyBackend", part)):
        text += RUST_CONTEXT.replace("NUMBER", str(number)).replace("PASSAGE", part)
    Path("passages.rs").write_text(text)
    built = Path(shutil.which("sparsefold")).parent
    crates = " ".join(
        f"--extern sparsefold_{name}={built}/libsparsefold_{name}.rlib" for name in ("net", "io")
    )
    checked = shell(
        f"rustc --edition 2024 --crate-type lib --emit metadata -L {built}/deps {crates} passages.rs"
    )
    assert checked.returncode == 0, checked.stderr


def commands() -> list[str]:
    summary = shell("sparsefold --help").stdout
    names = re.findall(r"^  (\w+)  ", summary.split("Options:")[0], re.MULTILINE)
    helps = [summary, *(shell(f"sparsefold help {name}").stdout for name in names)]
    texts = [text.partition("Examples:")[2] for text in helps]
    texts += [passage.replace("\\\n", "") for page in PAGES for passage in passages(page, "sh")]
    lines = re.findall(
        r"^ *((?:source <\()?sparsefold .*?)(?: {2,}[#A-Z].*)?$", "\n".join(texts), re.MULTILINE
    )
    for pattern, replacement in SHORTCUTS.items():
        lines = [re.sub(pattern, replacement, line) for line in lines]
    return list(dict.fromkeys(lines))


def check_commands() -> None:
    lines, failures = commands(), []
    for line in lines:
        done = shell(line, HOME=str(Path.cwd()), SPARSEFOLD_DEVICE="cpu")
        # A bundle runs only on its GPU, which ci/hip does on a stand-in.
        if done.returncode != (1 if "--kernels" in line else 0):
            failures.append(f"{line}\n{done.stderr}")
    assert not failures, "\n".join(failures)
    assert len(lines) > 50, "the examples were not found"
    print(f"{len(lines)} commands ran")


def check_links() -> None:
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to {path}"
            headings = re.findall("^#+ (.*)", target.read_text().lower(), re.MULTILINE) if anchor else [""]
            anchors = [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
            assert anchor in anchors, f"{page.name} links to {path}#{anchor}"


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    make_files()
    check_links()
    check_rust()
    check_python()
    check_commands()
