"""Tables that can be pasted into the manual."""

from collections.abc import Iterable, Sequence


def markdown_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [[str(cell).replace("|", r"\|") for cell in cells] for cells in (columns, ["---"] * len(columns), *rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
