"""A DataFrame as HTML for readers and as CSV for spreadsheets. In both, text stays text."""

import csv
import io
import re
from html import escape

import pandas as pd
from pandas.api.types import is_bool_dtype, is_float, is_integer_dtype, is_numeric_dtype, is_scalar

from circuitbook.datasets.files.cells import GUARD, guarded, unguarded
from circuitbook.publishing.markup import visible


def to_html(frame: pd.DataFrame, digits: int) -> str:
    table = flattened(frame)
    sides = ["right" if is_numeric_dtype(t) and not is_bool_dtype(t) else "left" for t in table.dtypes]

    def row(tag: str, values: tuple[object, ...]) -> str:
        cells = (
            f'<{tag} style="text-align:{side}">{escape(_shown(value, digits))}</{tag}>'
            for value, side in zip(values, sides, strict=True)
        )
        return f"<tr>{''.join(cells)}</tr>\n"

    body = "".join(row("td", values) for values in table.itertuples(index=False, name=None))
    # The classes stop MathJax 2 and 3 from reading the text between two dollar signs as maths.
    return (
        '<div class="cb-table"><table class="tex2jax_ignore mathjax_ignore">\n'
        f"<thead>{row('th', tuple(table.columns))}</thead>\n<tbody>\n{body}</tbody></table></div>"
    )


def to_csv(frame: pd.DataFrame) -> bytes:
    table, text = flattened(frame), io.StringIO()
    rows = [table.columns, *table.itertuples(index=False, name=None)]
    csv.writer(text).writerows(map(_exported, row) for row in rows)
    # Without a byte-order mark, Excel reads the file in the local encoding.
    return text.getvalue().encode("utf-8-sig")


def from_csv(content: bytes, text: str = "") -> pd.DataFrame:
    """What `to_csv` wrote. The columns whose names match the pattern `text` are never read as numbers."""
    names = pd.read_csv(io.BytesIO(content), nrows=0).columns
    kinds = dict.fromkeys(names[names.str.fullmatch(text, flags=re.DOTALL)], str)
    frame = pd.read_csv(
        io.BytesIO(content),
        dtype=kinds,
        keep_default_na=False,
        na_values=[""],
        skip_blank_lines=False,
    )
    return frame.replace(GUARD, "", regex=True).rename(columns=unguarded)


def flattened(frame: pd.DataFrame) -> pd.DataFrame:
    """One row of headers, with the index among the columns unless it only numbers the rows."""
    headers = [" ".join(map(str, c)).strip() if isinstance(c, tuple) else c for c in frame.columns]
    table, index = frame.set_axis(headers, axis="columns"), frame.index
    if index.name is None and is_integer_dtype(index.dtype):
        return table
    names = ["" if name is None else name for name in index.names]
    return table.reset_index(names=names, allow_duplicates=True)


def _shown(value: object, digits: int) -> str:
    if is_scalar(value) and pd.isna(value):
        return "–"
    return f"{value:z.{digits}f}" if is_float(value) else visible(str(value))


def _exported(value: object) -> object:
    if is_scalar(value) and pd.isna(value):
        return ""
    return guarded(value) if isinstance(value, str) else value
