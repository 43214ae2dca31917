"""Figures, and their Markdown."""

from collections.abc import Iterable
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Figure:
    """A median time, or else a note that says why there is none."""

    ms: float | None = None
    note: str = ""
    is_failure: bool = False

    def __str__(self) -> str:
        return self.note if self.ms is None else _number(self.ms)


@dataclass
class Table:
    """The figures of one scenario, by row and then by peer. Ratios are to the column `base`."""

    title: str
    setup: str
    row_heading: str
    base: str
    rows: dict[str, dict[str, Figure]] = field(default_factory=dict)

    @property
    def peers(self) -> list[str]:
        return list(dict.fromkeys(peer for row in self.rows.values() for peer in row))

    @property
    def has_failures(self) -> bool:
        return any(figure.is_failure for row in self.rows.values() for figure in row.values())

    def markdown(self) -> str:
        lines = [f"### {self.title}", "", self.setup, ""]
        lines += [markdown_row([self.row_heading, *self.peers]), markdown_row(["---", *["--:"] * len(self.peers)])]
        for label, row in self.rows.items():
            lines.append(markdown_row([label, *(self._cell(row, peer) for peer in self.peers)]))
        return "\n".join(lines) + "\n"

    def _cell(self, row: dict[str, Figure], peer: str) -> str:
        figure, base = row.get(peer, Figure()), row.get(self.base, Figure())
        if peer == self.base or not figure.ms or not base.ms:
            return str(figure)
        return f"{figure} ({_number(figure.ms / base.ms)}x)"


def markdown_row(cells: Iterable[object]) -> str:
    return "| " + " | ".join(str(cell).replace("|", r"\|") for cell in cells) + " |"


def _number(value: float) -> str:
    return f"{value:,.{2 if value < 10 else 1 if value < 100 else 0}f}"
