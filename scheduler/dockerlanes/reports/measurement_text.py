"""Words a run's measurements, alike for the terminal, Markdown and HTML."""

from dockerlanes.model.results import Summary

HEADER = ("lane", "measurement", "median", "mean", "p95", "min", "max", "values")


def amount(value: float, unit: str | None) -> str:
    number = f"{value:.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"
    return f"{number} {unit}" if unit else number


def rows(summary: Summary) -> list[list[str]]:
    """List a row for each measurement, and one for the exit codes of a repeated lane."""
    found = []
    for lane in sorted(summary.lanes, key=lambda lane: lane.name):
        for each in lane.measurements or ():
            spread = [amount(value, each.unit) for value in (each.mean, each.p95, each.min, each.max)]
            rest = [*spread, str(each.count)] if each.count > 1 else [""] * 5
            found.append([lane.name, each.name, amount(each.median, each.unit), *rest])
        if lane.exit_codes:
            seen = ", ".join(f"{code} ({count}x)" for code, count in sorted(lane.exit_codes.items()))
            found.append([lane.name, "exit codes", *[""] * 5, seen])
    return found
