"""The page of a sweep or of a scaling study."""

import pyarrow as pa

from ipusim.report import studies
from ipusim.report.page import blocks
from ipusim.report.page.blocks import Block, Figures

_ROWS_SHOWN = 40


def study_page(table: pa.Table, figures: Figures) -> Block:
    title = studies.title(table)
    header = [
        blocks.heading(title),
        blocks.note(f"{studies.subject(table)}. Times and cycles are modelled."),
        blocks.sentences([*figures.charts["summary"].footnotes, *studies.errors(table)], "warnings"),
    ]
    placed = [figures.place(name) for name in figures.charts if name != "summary"]
    sections = [blocks.section("charts", "Charts", blocks.pair(*placed))]
    for name, listing in studies.listings(table).items():
        rows = blocks.table(listing.headings, listing.alignments, listing.rows, _ROWS_SHOWN)
        sections.append(blocks.section(name.lower().replace(" ", "-"), name, rows))
    return blocks.page(title, header, sections)
