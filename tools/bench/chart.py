"""Draws docs/internals/speed.svg from the first table of docs/internals/performance.md."""

from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs" / "internals"
ENGINES = {"promptd": "#1f6feb", "Peer": "#9aa4af"}
LABELS, BARS, VALUES = 250, 400, 110
BAR, GAP = 13, 10


def first_table(page: str) -> list[dict[str, str]]:
    table = next(block for block in page.split("\n\n") if block.startswith("|"))
    names, _, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in table.splitlines())
    return [dict(zip(names, row, strict=True)) for row in rows]


def main() -> None:
    rows = first_table((DOCS / "performance.md").read_text())
    shapes, y = [], 0
    for test in ("prefill", "decode"):
        panel = [row for row in rows if row["Test"].startswith(test)]
        scale = BARS / max(float(row[engine]) for row in panel for engine in ENGINES)
        shapes.append(f'<text x="10" y="{y + 24}" font-weight="bold">{test.title()}, in tokens per second</text>')
        y += 36
        for row in panel:
            label = row["Model"] + row["Test"].removeprefix(test)
            shapes.append(f'<text x="{LABELS - 10}" y="{y + BAR + 4}" text-anchor="end">{label}</text>')
            for engine, colour in ENGINES.items():
                width = round(float(row[engine]) * scale)
                shapes.append(f'<rect x="{LABELS}" y="{y}" width="{width}" height="{BAR - 1}" fill="{colour}"/>')
                shapes.append(f'<text x="{LABELS + width + 5}" y="{y + BAR - 3}">{row[engine]} {engine}</text>')
                y += BAR
            y += GAP
    size = f'width="{LABELS + BARS + VALUES}" height="{y}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    (DOCS / "speed.svg").write_text("\n".join([head, f'<rect {size} fill="white"/>', *shapes, "</svg>\n"]))


if __name__ == "__main__":
    main()
