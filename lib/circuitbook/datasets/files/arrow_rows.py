"""Read rows from a Parquet file or a Hugging Face Dataset. Both are Arrow tables."""

from collections.abc import Iterable
from typing import Any, Protocol, runtime_checkable

import pyarrow
from pyarrow import parquet

from circuitbook.datasets.files.cells import MOST_BYTES, Row, Table
from circuitbook.errors import InputError

BATCH = 1000  # rows unpacked at a time


@runtime_checkable
class Dataset(Protocol):
    """A `datasets.Dataset`, known by its methods so that the library need not import that package."""

    def with_format(self, type: str) -> Any: ...

    def __len__(self) -> int: ...


def is_parquet(content: bytes) -> bool:
    return content.startswith(b"PAR1") and b"\0" in content  # text may start so too


def read_parquet(content: bytes, name: str, most_rows: int) -> Table:
    try:
        file = parquet.ParquetFile(pyarrow.BufferReader(content))
        return _table(file.iter_batches(BATCH), name, most_rows)
    except InputError:
        raise
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError):
        raise InputError(f"{name} is a Parquet file that is cut off or damaged. Copy it again.") from None


def read_dataset(dataset: Dataset, most_rows: int) -> Table:
    # Unlike `dataset.data`, this follows any shuffle or selection.
    return _table(dataset.with_format("arrow").iter(BATCH), "The Dataset", most_rows)


def _table(batches: Iterable[Any], name: str, most_rows: int) -> Table:
    """Rows count from 0, so that `dataset[row]` finds one."""
    header: list[str] = []
    rows: list[Row] = []
    size = 0
    for batch in batches:
        if (size := size + batch.nbytes) > MOST_BYTES:
            raise InputError(
                f"{name} holds more than {MOST_BYTES / 1e6:,.0f} MB, which is the limit. Leave out the "
                "columns that are not needed, or take a sample."
            )
        # pandas stores its row labels under such a name.
        kept = [at for at, column in enumerate(batch.schema.names) if not column.startswith("__index_level_")]
        header = [batch.schema.names[at] for at in kept]
        columns = (map(_decoded, batch.slice(0, most_rows - len(rows)).column(at).to_pylist()) for at in kept)
        for number, cells in enumerate(zip(*columns, strict=True), start=len(rows)):
            rows.append(Row(number, f"{name}, row {number}", dict(enumerate(cells))))
        if len(rows) == most_rows:
            break
    return Table(header, rows, [])


def _decoded(cell: Any) -> Any:
    """Some programs store text as bytes."""
    if isinstance(cell, list):
        return list(map(_decoded, cell))
    return cell.decode("utf-8", "replace") if isinstance(cell, bytes) else cell
