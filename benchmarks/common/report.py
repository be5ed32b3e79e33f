"""Every benchmark prints its results as Markdown tables, which page.py can read back."""

import contextlib
import statistics
from collections.abc import Sequence

Cell = str | float
MEAN = "Geometric mean"


def print_row(*cells: Cell) -> None:
    texts = [
        cell if isinstance(cell, str) else f"{cell:.{2 if cell < 10 else 1 if cell < 100 else 0}f}"
        for cell in cells
    ]
    print("|", " | ".join(texts), "|", flush=True)


def print_header(*titles: str) -> None:
    print()
    print_row(*titles)
    print_row("---", *["--:"] * (len(titles) - 1))


class Table:
    """Prints rows as they come. Leaving its `with` adds the means of the columns `ratios`."""

    def __init__(self, *titles: str, ratios: Sequence[str] = ("Lead",)) -> None:
        self.titles, self.ratios = titles, ratios
        self.rows: list[Sequence[Cell]] = []

    def __enter__(self) -> "Table":
        print_header(*self.titles)
        return self

    def add(self, *cells: Cell) -> None:
        assert len(cells) == len(self.titles), cells
        self.rows.append(cells)
        print_row(*cells)

    def __exit__(self, error: object, *_: object) -> None:
        def mean(index: int) -> Cell:
            numbers = [x for row in self.rows if not isinstance(x := row[index], str)]
            is_ratio = numbers and self.titles[index] in self.ratios
            return statistics.geometric_mean(numbers) if is_ratio else ""

        means = list(map(mean, range(1, len(self.titles))))
        if error is None and len(self.rows) > 1 and any(means):
            print_row(MEAN, *means)


def read_column(markdown: str, title: str) -> dict[str, float]:
    """The numbers under a title, by the first cell of their rows, in the tables that have it."""
    numbers = {}
    for table in markdown.split("\n\n"):
        rows = [
            [cell.strip() for cell in line.split("|")[1:-1]]
            for line in table.splitlines()
            if line.startswith("|")
        ]
        for row in rows[2:] if rows and title in rows[0] else []:
            with contextlib.suppress(ValueError):
                numbers[row[0]] = float(row[rows[0].index(title)].removesuffix("%"))
    return numbers
