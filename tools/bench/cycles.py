"""Models the inner loops of the Arm kernels with llvm-mca, and prints a Markdown table."""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass

from tools.bench import llvm
from tools.bench.llvm import Code

# The products of one `sdot`.
DOT = 16


@dataclass(frozen=True)
class Core:
    name: str
    model: str
    dots_per_cycle: int


CORES = (Core("A76", llvm.A76, 2), Core("A55", llvm.A55, 1))
# The formats, by their names in the source, with their bits per weight.
FORMATS = {
    "Q8": ("Q8_0", 8.5),
    "Q4": ("Q4_0", 4.5),
    "Q4K": ("Q4_K", 4.5),
    "Q5K": ("Q5_K", 5.5),
    "Q6K": ("Q6_K", 6.5625),
    "Q3K": ("Q3_K", 3.4375),
    "Q2K": ("Q2_K", 2.625),
}


def functions(program: str) -> Iterator[tuple[str, Code]]:
    """Equal functions are merged, so one may come under several names."""
    for text in llvm.disassemble(program).split("\n\n"):
        if "sdot" in text:
            code = llvm.instructions(text)
            yield from ((name, code) for name in re.findall(r"^\w+ <(.*)>:$", text, re.MULTILINE))


def inner_loops(code: Code) -> Iterator[list[str]]:
    """The loops that have dot products, and hold no other such loop."""
    jumps = ((re.search(r"^(?:b|b\.\w+|[ct]bn?z)\s.*?0x(\w+) <", line), at) for at, line in code)
    spans = [(int(jump[1], 16), end) for jump, end in jumps if jump and int(jump[1], 16) < end]
    spans = [(start, end) for start, end in spans if any("sdot" in line for at, line in code if start <= at <= end)]
    for start, end in spans:
        if not any(start <= other[0] and other[1] <= end and other != (start, end) for other in spans):
            yield [line for at, line in code if start <= at <= end]


def dots(loop: list[str]) -> int:
    return sum("sdot" in line for line in loop)


def products_per_cycle(loop: list[str], core: Core) -> float:
    return DOT * dots(loop) / llvm.cycles([loop], core.model)[0]


def main(program: str) -> None:
    found = list(functions(program))

    def loops(*patterns: str) -> list[list[str]]:
        """Those with the most dot products."""
        matching = (code for name, code in found if all(re.search(pattern, name) for pattern in patterns))
        candidates = [loop for code in matching for loop in inner_loops(code)]
        return [loop for loop in candidates if dots(loop) == max(map(dots, candidates))]

    def speed(loops: list[list[str]], core: Core) -> float:
        """Prefill has a loop for each core."""
        return max(products_per_cycle(loop, core) for loop in loops)

    def shares(loops: list[list[str]]) -> list[str]:
        return [f"{speed(loops, core) / DOT / core.dots_per_cycle:.0%}" for core in CORES]

    heads = [f"{test}, {core.name}" for test in ("Prefill", "Decode") for core in CORES]
    print("Prefill as a share of the `sdot` peak, and decoding in bytes of weights per cycle.\n")
    print("| Loop | " + " | ".join(heads) + " |\n|---" + "|--:" * len(heads) + "|")
    for source, (name, bits) in FORMATS.items():
        decode = loops("gemv::unrolled", rf"::{source}, \d+, 1>")
        speeds = [f"{speed(decode, core) * bits / 8:.1f}" for core in CORES]
        print(f"| {name} | " + " | ".join(shares(loops("gemm::Task>::tiles", rf"::{source}\b")) + speeds) + " |")
    print("| Attention in int8 | " + " | ".join(shares(loops("ByteGemm")) + [""] * len(CORES)) + " |")


if __name__ == "__main__":
    main(*sys.argv[1:])
