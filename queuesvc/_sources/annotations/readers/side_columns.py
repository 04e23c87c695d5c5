"""A column of a table that lies among the pictures of a folder or an archive, such as a `metadata.jsonl`.

The index keeps only the fields of a table that gives labels. Any other column is read when it is asked for.
"""

import contextlib

import numpy as np

from queuesvc._base.errors import ConfigError, DataLoss
from queuesvc._base.text import unknown
from queuesvc._sources.annotations import discovery
from queuesvc._sources.annotations.readers.job import Job
from queuesvc._sources.annotations.readers.tables import PictureTable
from queuesvc._sources.formats.folder.side_files import is_candidate
from queuesvc._sources.formats.manifest.table import TABLE_EXTENSIONS, has_extension
from queuesvc._sources.formats.manifest.values import Values
from queuesvc._sources.index.columns import Column, Texts, join_columns

_NO_ROW = -1


def read_column(job: Job, name: str, indexed: list[str]) -> Column:
    """A record without a row gets NaN or an empty text. `indexed` are the index's own columns, for the error."""
    tables = _tables_of(job)
    having = [table for table in tables if name in table.others]
    if not having:
        raise unknown("column", name, {*indexed, *(other for table in tables for other in table.others)})
    rows, first_row = np.full(len(job.pictures), _NO_ROW), 0
    for table in having:
        for row, record in table.rows:
            if rows[record] != _NO_ROW:
                raise ConfigError(
                    f"{table.sheet.place(row)}: {job.pictures[record]!r} has several rows, so the column {name!r} has "
                    "no one value for it; serve the table itself, which makes a record of each row"
                )
            rows[record] = first_row + row
        first_row += len(table.sheet.lines)
    try:
        values = join_columns([Values(table.sheet, job.context).field(name) for table in having])
    except ValueError as error:
        raise ConfigError(f"cannot join the column {name!r} of {[t.sheet.where for t in having]}: {error}") from None
    if isinstance(values, Texts):
        return Texts.of("" if row == _NO_ROW else values[row] for row in rows.tolist())
    column = values[rows]
    if (rows == _NO_ROW).any():
        column = column.astype(np.float64)
        column[rows == _NO_ROW] = np.nan
    return column


def _tables_of(job: Job) -> list[PictureTable]:
    """Those that name pictures of this split."""
    context = job.context
    context.list_files()
    names = [name for name in context.files if is_candidate(name) and has_extension(name, TABLE_EXTENSIONS)]
    names += [name for name in context.files if name.endswith(".parquet") or job.format == "manifest"]
    files = [*discovery.discover(context).tables, *(context.root + name for name in names)]
    tables = []
    for file in dict.fromkeys(files):
        with contextlib.suppress(ConfigError, DataLoss):  # A table need not be about pictures.
            tables.append(PictureTable(job, file))
    return [table for table in tables if table.rows]
