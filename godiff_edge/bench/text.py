"""The report as text: a short form for the terminal, and the whole of it in Markdown."""

import re
from collections.abc import Callable

from godiff_edge.bench import tables
from godiff_edge.bench.report import Report
from godiff_edge.bench.tables import Table
from godiff_edge.errors import printable


def render_terminal(report: Report) -> str:
    blocks = []
    for model in report.models:
        blocks.append(printable(f"{model.name}: {tables.setup(model)}"))
        shown = [tables.summary_table(model), tables.class_table(model), tables.stage_table(model)]
        shown += [tables.corruption_table(model.corruptions)] if model.corruptions else []
        blocks += [terminal_table(table) for table in shown if table.rows]
    blocks += map(terminal_table, tables.comparison_tables(report))
    notes = ["mAP50 is VOC07 11-point AP at IoU 0.5.", *report.notes]
    blocks.append("\n".join(f"Note: {printable(note)}" for note in notes))
    if report.gates:
        blocks += [terminal_table(tables.gate_table(report)), tables.verdict(report)]
    return "\n\n".join(blocks) + "\n"


def render_markdown(report: Report) -> str:
    blocks = ["# Bench report", f"**{tables.verdict(report)}.**"]
    blocks.append("\n".join(f"- {_escaped(note)}" for note in report.notes))
    blocks += [markdown_table(tables.gate_table(report), "##")] if report.gates else []
    for model in report.models:
        blocks += [f"## {_escaped(model.name)}", _escaped(tables.setup(model))]
        makers = [tables.summary_table, tables.class_table, tables.threshold_table, tables.coco_table]
        shown = [make(model) for make in [*makers, tables.stage_table]]
        shown += [tables.corruption_table(model.corruptions)] if model.corruptions else []
        blocks += [markdown_table(table, "###") for table in shown if table.rows]
    for table in [*tables.comparison_tables(report), tables.provenance_table(report)]:
        blocks.append(markdown_table(table, "##"))
    blocks += ["## Rules", "\n".join(f"- **{name}.** {rule}" for name, rule in report.rules.items())]
    return "\n\n".join(filter(None, blocks)) + "\n"


def terminal_table(table: Table) -> str:
    rows = ["  " + "  ".join(row).rstrip() for row in _aligned(table, printable)] if table.rows else []
    return "\n".join(
        [printable(table.title), *rows, *([f"  {printable(table.footnote)}"] * bool(table.footnote))]
    )


def markdown_table(table: Table, heading: str) -> str:
    header, *rows = _aligned(table, _escaped)
    rule = ["-" * len(cell) + ("-" if n < table.text_columns else ":") for n, cell in enumerate(header)]
    lines = [
        f"| {' | '.join(header)} |",
        f"|-{'|-'.join(rule)}|",
        *(f"| {' | '.join(row)} |" for row in rows),
    ]
    blocks = [f"{heading} {_escaped(table.title)}", "\n".join(lines) * bool(rows), _escaped(table.footnote)]
    return "\n\n".join(filter(None, blocks))


def _aligned(table: Table, clean: Callable[[str], str]) -> list[list[str]]:
    rows = [[clean(cell) for cell in row] for row in [table.header, *table.rows]]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        [
            cell.ljust(widths[n]) if n < table.text_columns else cell.rjust(widths[n])
            for n, cell in enumerate(row)
        ]
        for row in rows
    ]


def _escaped(text: str) -> str:
    text = printable(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"[\\`*\[\]|~$]|(?<![a-zA-Z0-9])_|_(?![a-zA-Z0-9])", r"\\\g<0>", text)
