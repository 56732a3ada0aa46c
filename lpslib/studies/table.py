"""A captioned table of text cells, formatted as Markdown or LaTeX."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from lpslib.records import Record, compute_rates, format_gain, format_markdown_table

NOT_RUN = "not run"
_LATEX_ESCAPES = str.maketrans(
    {"%": r"\%", "&": r"\&", "_": r"\_", "−": "$-$", "†": r"$\dagger$", "×": r"$\times$"}
)


def _convert_to_latex(text: str) -> str:
    """Escape `text`, and convert its minus signs and its Markdown code and bold spans."""
    text = re.sub(r"(?<![\w`])-(?=\d)", "−", text).translate(_LATEX_ESCAPES)
    return re.sub(r"\*\*(.*?)\*\*", r"\\textbf{\1}", re.sub("`(.*?)`", r"\\texttt{\1}", text))


@dataclass(frozen=True)
class Table:
    """Rows of Markdown cells, the first of which is the header, and a caption."""

    rows: list[list[str]]
    caption: str = ""

    def format_markdown(self) -> str:
        """Format the table as Markdown, with the caption as a paragraph below it."""
        return f"{format_markdown_table(self.rows)}\n\n{self.caption}".strip()

    def format_latex(self) -> str:
        """Format the table as a LaTeX float, which requires `booktabs` and `graphicx`."""
        header, *body = (" & ".join(map(_convert_to_latex, row)) + r" \\" for row in self.rows)
        lines = [
            r"\begin{table*}",
            r"\centering",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{l{'r' * (len(self.rows[0]) - 1)}}}",
            *(r"\toprule", header, r"\midrule", *body, r"\bottomrule"),
            r"\end{tabular}}",
            *([rf"\caption{{{_convert_to_latex(self.caption)}}}"] if self.caption else []),
            r"\end{table*}",
        ]
        return "\n".join(lines)


def format_simulator(simulator: str) -> str:
    """Format a record's `simulator` field for prose, such as "MuJoCo 3.9.0, robosuite 1.5.2"."""
    packages = (" ".join(package.rsplit("-", 1)) for package in simulator.split())
    return ", ".join(packages).replace("mujoco", "MuJoCo")


def format_caption(text: str, simulators: Iterable[str]) -> str:
    """Append to `text` a sentence that names the distinct `simulator` fields, if there are any."""
    names = " and with ".join(map(format_simulator, sorted(set(simulators) - {""})))
    return f"{text} Simulated with {names}.".strip() if names else text


def build_table(rows: list[list[str]], text: str, records: Iterable[Record]) -> Table:
    """Create a table whose caption is `text`, followed by the simulators of `records`."""
    return Table(rows, format_caption(text, (record.simulator for record in records)))


def format_comparison(base: Sequence[Record], other: Sequence[Record]) -> list[str]:
    """Return the cells that compare one agent's records under two conditions.

    They are the episode count, both success rates, and the paired difference `other - base`.
    """
    records = [replace(record, method="base") for record in base]
    records += [replace(record, method="other") for record in other]
    rates = map(str, compute_rates(records).values())
    return [str(len(base)), *rates, format_gain(records, "other", "base")]
