"""Disassembles an Arm program, and has llvm-mca model loops of it."""

import re
import subprocess
from collections.abc import Iterable

VERSION = 19
ITERATIONS = 50
# The Neoverse N1 is the Cortex-A76's server twin.
A76, A55 = "neoverse-n1", "cortex-a55"
# Addresses and instructions.
Code = list[tuple[int, str]]


def disassemble(program: str) -> str:
    flags = ["--disassemble", "--demangle", "--show-all-symbols", "--no-show-raw-insn", "--mcpu=cortex-a76"]
    return subprocess.check_output([f"llvm-objdump-{VERSION}", *flags, program], text=True)


def instructions(listing: str) -> Code:
    return [(int(at, 16), text) for at, text in re.findall(r"^ +(\w+):\s+(.*)", listing, re.MULTILINE)]


def cycles(loops: Iterable[list[str]], core: str) -> list[float]:
    """What one round of each loop takes."""
    regions = "".join("\n".join(["# LLVM-MCA-BEGIN", *loop, "# LLVM-MCA-END\n"]) for loop in loops)
    source = "start:\n" + re.sub(r"0x\w+ <.*", "start", regions)
    command = [f"llvm-mca-{VERSION}", "-mtriple=aarch64", f"-mcpu={core}", f"-iterations={ITERATIONS}"]
    report = subprocess.run(command, input=source, check=True, capture_output=True, text=True).stdout
    return [int(total) / ITERATIONS for total in re.findall(r"Total Cycles: +(\d+)", report)]
