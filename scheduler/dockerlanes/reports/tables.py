"""Plain text tables. They can run to 100,000 rows and are often piped, so they are only padded."""

from collections.abc import Sequence

from dockerlanes.text import plain


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """A column with nothing in it is left out."""
    filled = [column for column in range(len(header)) if any(row[column] for row in rows)]
    cells = [[_one_line(row[column]) for column in filled] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def _one_line(cell: str) -> str:
    return cell if cell.isprintable() else " ".join(plain(cell).split())
