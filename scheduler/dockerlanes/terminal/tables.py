"""Formats plain text tables. They can have 100,000 rows and are often piped, so cells are only padded."""

from collections.abc import Sequence

from dockerlanes.util.text import one_line


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Align the rows under the header, and leave out empty columns."""
    filled = [column for column in range(len(header)) if any(row[column] for row in rows)]
    kept = ([row[column] for column in filled] for row in (header, *rows))
    cells = [[cell if cell.isprintable() else one_line(cell) for cell in row] for row in kept]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def section(title: str, header: Sequence[str], rows: Sequence[Sequence[str]], total: int) -> str:
    """Put a title over the first rows of `total`. Return nothing if there are none."""
    if not rows:
        return ""
    more = f" ({len(rows):,} of {total:,}; --top shows more)" if total > len(rows) else ""
    return f"{title}{more}\n  " + table(header, rows).replace("\n", "\n  ")
