"""Prints the shared table model on the terminal. Text is never interpreted as markup."""

from collections.abc import Iterable

import rich.box
import rich.table
from rich.console import Console

from codeprivacy.results.tables import Paragraph, Table

PARAGRAPH_STYLES = {"plain": None, "heading": "bold", "warning": "yellow"}

console = Console(markup=False, highlight=False, emoji=False)


def print_table(table: Table) -> None:
    """Print `table` after a blank line, with labels aligned left and numbers aligned right."""
    rich_table = rich.table.Table(
        box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0)
    )
    for column_index, heading in enumerate(table.header):
        is_label = column_index < table.label_column_count
        rich_table.add_column(heading, justify="left" if is_label else "right", overflow="fold")
    for row_number, row in enumerate(table.rows, 1):
        texts = ["-" if cell is None else str(cell) for cell in row]
        rich_table.add_row(*texts, end_section=row_number == table.separator_after_row)
    console.print("", rich_table)


def print_blocks(blocks: Iterable[Table | Paragraph]) -> None:
    """Print `blocks` in order, with a blank line on each side of a table and before a later heading."""
    follows_table = False
    for index, block in enumerate(blocks):
        if isinstance(block, Table):
            print_table(block)
        else:
            if follows_table or (block.style == "heading" and index > 0):
                console.print()
            console.print(block.text, style=PARAGRAPH_STYLES[block.style])
        follows_table = isinstance(block, Table)
