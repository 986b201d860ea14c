"""Holds AMD's matrix kernels to ceilings that their disassembly shows. It needs hipRTC, and no GPU.

    python benches/amd_loops.py gfx90a gfx942 gfx950 gfx1100 gfx1201

The figures describe one step of each kernel's main loop. They are counts and not speeds. The exit status
is 1 if a kernel passes a ceiling.
"""

import argparse
import json
import operator
import re
import subprocess
import sys
import tempfile
from collections import Counter, deque
from dataclasses import dataclass

MOST_VECTOR_ALU = 48
LEAST_WAVES = 2


@dataclass
class Instruction:
    name: str
    operands: list[str]
    text: str
    successors: list[int]


def disassemble(objdump: str, file: str) -> dict[int, Instruction]:
    """The instructions of a code object with one kernel, by their distance from its start."""
    listing = subprocess.run([objdump, "-d", file], check=True, capture_output=True, text=True).stdout
    lines = re.findall(r"^\t(\w+) *(.*?) *// (\w+): ([0-9A-F ]+)(?:<\w+\+(\w+)>)?$", listing, re.MULTILINE)
    code = {}
    for name, text, address, words, target in lines:
        at = int(address, 16) - int(lines[0][2], 16)
        successors = [] if name in ("s_branch", "s_endpgm") else [at + 4 * len(words.split())]
        successors += [int(target, 16)] if target else []
        code[at] = Instruction(name, operands_of(text), text, successors)
    return code


def operands_of(text: str) -> list[str]:
    return [operand.split(" ")[0] for operand in text.split(", ")]


def reach(code: dict[int, Instruction], start: int) -> dict[int, int]:
    """Each instruction that can follow `start`, with the one before it on a shortest path."""
    before, queue = {}, deque([start])
    while queue:
        at = queue.popleft()
        for successor in code[at].successors:
            if successor not in before:
                before[successor] = at
                queue.append(successor)
    return before


def is_matrix(instruction: Instruction) -> bool:
    return instruction.name.startswith(("v_mfma", "v_wmma"))


def main_loop(code: dict[int, Instruction]) -> list[int]:
    """The instructions on any cycle through the first matrix instruction."""
    first = next(at for at, instruction in code.items() if is_matrix(instruction))
    return [at for at in sorted(reach(code, first)) if first in reach(code, at)]


# The integer instructions from which the compiler builds LDS addresses, without their prefixes and types.
ARITHMETIC = {
    "mov": lambda a: a,
    "movk": lambda a: a,
    "add": operator.add,
    "add_nc": operator.add,
    "add_co": operator.add,
    "sub": operator.sub,
    "sub_nc": operator.sub,
    "sub_co": operator.sub,
    "mul": operator.mul,
    "mul_lo": operator.mul,
    "cmp_eq": operator.eq,
    "cmp_lg": operator.ne,
    "cmp_lt": operator.lt,
    "cmp_gt": operator.gt,
    "bitcmp0": lambda a, b: not a >> b & 1,
    "bitcmp1": lambda a, b: a >> b & 1,
    "cselect": lambda a, b, condition: a if condition else b,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "lshl": operator.lshift,
    "lshr": operator.rshift,
    "lshlrev": lambda a, b: b << a,
    "lshrrev": lambda a, b: b >> a,
    "bfe": lambda a, b, c=None: (
        a >> b & (1 << c) - 1 if c is not None else a >> (b & 31) & (1 << (b >> 16)) - 1
    ),
    "bitset1": lambda a, b: a | 1 << b,
    "bfi": lambda a, b, c: a & b | ~a & c,
    "mad": lambda a, b, c: a * b + c,
    "add3": lambda a, b, c: a + b + c,
    "or3": lambda a, b, c: a | b | c,
    "xor3": lambda a, b, c: a ^ b ^ c,
    "xad": lambda a, b, c: (a ^ b) + c,
    "and_or": lambda a, b, c: a & b | c,
    "lshl_or": lambda a, b, c: a << b | c,
    "lshl_add": lambda a, b, c: (a << b) + c,
    "add_lshl": lambda a, b, c: a + b << c,
    "bitop3": lambda a, b, c, table: sum(
        (table >> (a >> i & 1) * 4 + (b >> i & 1) * 2 + (c >> i & 1) & 1) << i for i in range(32)
    ),
}


def evaluate(registers: dict[str, list[int]], name: str, text: str) -> dict[str, list[int] | None]:
    """What an instruction writes in each lane. It is None unless it follows from the lanes' numbers."""
    target, *sources = operands_of(text)
    if name.startswith(("s_cmp", "s_bitcmp")):
        target, sources = "scc", [target, *sources]
    if name.startswith("s_cselect"):
        sources.append("scc")
    if name.startswith("v_cmpx") or "store" in name or "write_b" in name:
        return {}
    if wide := re.fullmatch(r"([sv])\[(\d+):(\d+)\]", target):
        return {f"{wide[1]}{number}": None for number in range(int(wide[2]), int(wide[3]) + 1)}
    operation = re.sub(r"^[sv]_(dual_)?|(_[biu](16|24|32))+(_e32|_e64)?$", "", name)
    if operation in ("addk", "addk_co", "mulk", "bitset1"):
        sources = [target, *sources]
    operation = re.sub(r"(add|mul|cmp)k", r"\1", operation)
    if operation == "bitop3":
        sources.append(text.split("bitop3:")[1])
    lanes = len(registers["lane"])
    values = [
        [int(source, 0)] * lanes
        if re.fullmatch(r"-?(0x\w+|\d+)", source)
        else registers.get(source.removesuffix(".l"))
        for source in sources
    ]
    target = target.removesuffix(".l")
    if not values or None in values:
        return {target: None}
    if operation == "readfirstlane":
        return {target: values[0][:1] * lanes}
    function = ARITHMETIC.get(operation)
    return {target: function and [function(*lane) & 0xFFFFFFFF for lane in zip(*values)]}


def addresses(code: dict[int, Instruction], read: int, lanes: int) -> list[int]:
    """The LDS address of each lane of the first wave, when it first comes to a read."""
    before, path = reach(code, 0), [read]
    while path[-1]:
        path.append(before[path[-1]])
    registers = {"lane": list(range(lanes)), "v0": list(range(lanes))}
    for at in path[:0:-1]:
        # RDNA issues two instructions as one, and both read before either writes.
        halves = f"{code[at].name} {code[at].text}".split(" :: ")
        for written in [evaluate(registers, *half.split(" ", 1)) for half in halves]:
            registers.update(written)
    return registers.get(code[read].operands[1]) or sys.exit(f"cannot follow the address of {code[read]}")


def phases(lanes: int, banks: int, size: int) -> list[list[int]]:
    """The lanes that LDS serves together, when each reads `size` bytes. CDNA interleaves them for 16."""
    if size == 16 and lanes == 64:
        fours = [[0, 3, 5, 6], [1, 2, 4, 7]] if banks == 64 else [[0, 5], [1, 4], [2, 7], [3, 6]]
        return [
            [half + 4 * four + i for four in phase for i in range(4)] for half in (0, 32) for phase in fours
        ]
    count = min(lanes, 4 * banks // size)
    return [list(range(first, first + count)) for first in range(0, lanes, count)]


def conflicts(target: str, code: dict[int, Instruction], read: int, lanes: int) -> int:
    """The cycles that a read loses because lanes want different words of one bank."""
    twice, bits = re.search(r"(2\w*)?_b(\d+)$", code[read].name).groups()
    size, starts, lost = int(bits) // 8, addresses(code, read, lanes), 0
    banks = 64 if target == "gfx950" and not twice else 32
    for phase in phases(lanes, banks, size):
        words = {(starts[lane] + byte) // 4 for lane in phase for byte in range(0, size, 4)}
        lost += max(Counter(word % banks for word in words).values()) - 1
    return lost * (2 if twice else 1)


def waves(target: str, registers: int) -> int:
    """The waves that a SIMD has registers for."""
    if target.startswith("gfx9"):
        available, granule, most = (256, 4, 10) if target == "gfx908" else (512, 8, 8)
    else:
        is_large = target in ("gfx1100", "gfx1101", "gfx1151") or target.startswith("gfx12")
        available, granule, most = (1536, 24, 16) if is_large else (1024, 16, 16)
    return min(most, available // granule // -(-registers // granule))


def measure(target: str, kernel: dict, objdump: str) -> tuple[dict[str, object], list[str]]:
    """A kernel's figures, and the ceilings that it passes."""
    macros = {name: int(value) for name, value in re.findall(r"(\w+)=(\d+)", kernel["parameters"])}
    code = disassemble(objdump, kernel["file"])
    loop = main_loop(code)

    def named(*prefixes: str) -> list[int]:
        return [at for at in loop if code[at].name.startswith(prefixes)]

    products = named("v_mfma", "v_wmma")
    depth = int(re.search(r"16x16x(\d+)", code[products[0]].name)[1])
    steps = (
        len(products)
        * 256
        * depth
        // (macros["REGISTER_ROWS"] * macros["REGISTER_COLUMNS"] * macros["DEPTH"])
    )
    vector_alu = (len(named("v_")) - len(products)) / steps
    barriers = (len(named("s_barrier")) - len(named("s_barrier_wait"))) / steps
    lanes = 64 if target.startswith("gfx9") else 32
    lost = sum(conflicts(target, code, read, lanes) for read in named("ds_read", "ds_load")) / steps
    # The other loads from memory are of row numbers, which have one word.
    loads = Counter(
        code[at].name.rsplit("_", 1)[1] for at in named("global_load", "flat_load", "buffer_load")
    )
    is_wide = loads.keys() & {"dwordx4", "b128"} and loads.keys() <= {"dwordx4", "b128", "dword", "b32"}
    waits = [re.search(r"(?:vmcnt\(|loadcnt )(\w+)", f"{code[at].name} {code[at].text}") for at in loop]
    is_largest = kernel["kernel"] == "convolve" and macros["BLOCK_ROWS"] == macros["BLOCK_COLUMNS"] == 128

    figures = {
        "target": target,
        "plan": kernel["plan"],
        "layer": f"{['f32', 'f16', 'bf16', 'i8'][macros['TYPE'] - 1]} {macros['INPUTS']}x{macros['OUTPUTS']}",
        "registers": kernel["registers"],
        "waves": waves(target, kernel["registers"]),
        "matrix": len(products) // steps,
        "vector ALU": f"{vector_alu:g}",
        "barriers": f"{barriers:g}",
        "loads kept in flight": min((int(wait[1], 0) for wait in waits if wait), default=0),
        "conflict cycles": f"{lost:g}",
    }
    ceilings = {
        "spills": kernel["spilled_bytes"] > 0,
        "waves": figures["waves"] < LEAST_WAVES,
        "narrow loads": not is_wide,
        "barriers": barriers > 1,
        "bank conflicts": lost > 0,
        "vector ALU": is_largest and vector_alu > MOST_VECTOR_ALU,
    }
    return figures, [name for name, is_passed in ceilings.items() if is_passed]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("targets", nargs="+", help="architectures with matrix units, such as gfx942")
    parser.add_argument("--command", default="sparsefold", help="how to start sparsefold")
    parser.add_argument("--objdump", default="llvm-objdump", help="a disassembler that knows the targets")
    arguments = parser.parse_args()
    rows = []
    for target in arguments.targets:
        with tempfile.TemporaryDirectory() as folder:
            options = ["compile", "--target", target, "--only", "gemm_matrix", "--out", folder, "--json"]
            report = subprocess.run(
                arguments.command.split() + options, check=True, stdout=subprocess.PIPE
            ).stdout
            for kernel in json.loads(report)["kernels"]:
                figures, passed = measure(target, kernel, arguments.objdump)
                rows.append({**figures, "over the ceiling": ", ".join(passed)})
    for line in [rows[0].keys(), ["---"] * len(rows[0]), *(row.values() for row in rows)]:
        print("|", " | ".join(map(str, line)), "|")
    return any(row["over the ceiling"] for row in rows)


if __name__ == "__main__":
    sys.exit(main())
