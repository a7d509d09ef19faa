"""Opens files as the input of a flow."""

from contextlib import closing
from functools import partial

from dataflows.core.fields import Fields
from dataflows.core.protocols import Input
from dataflows.sources.files.merge import FileMerge
from dataflows.sources.files.opening import Source
from dataflows.sources.files.reader import FileReader
from dataflows.sources.workers import reading_workers


def file_input(source: Source, fields: Fields, rows: int, order: str, workers: int = 1) -> Input:
    """Read `source` in stretches of about `rows`. `order` is a value of `input.order`."""
    order, readers = order if fields.time else "file", reading_workers(workers)
    # Quotes make CSV sequential, and Parquet decodes too fast to be worth dividing.
    if order == "time" or any(file.form != "jsonl" for file in source.files):
        readers = readers[:1]
    open_reader = partial(FileReader, source, fields, rows, order, len(readers))
    return Input(readers, open_reader, lambda _: FileMerge(fields, order, source.notes))


def check_readable(source: Source, fields: Fields) -> None:
    """Read the first stretch, so that any error in it is raised now."""
    with closing(FileReader(source, fields, 1, "file", readers=1, index=0)) as reader:
        reader.read(0)
