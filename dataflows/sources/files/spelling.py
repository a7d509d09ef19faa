"""Finds the wanted columns among those that a file has."""

from collections import Counter
from collections.abc import Iterable, Sequence

from dataflows.core.errors import OddwatchError, suggestion
from dataflows.core.fields import Fields
from dataflows.decoding.split_times import parts_of
from dataflows.sources.files.csv_layout import check_width
from dataflows.sources.files.file import File


def spellings(wanted: Iterable[str], present: Iterable[str]) -> dict[str, str]:
    """Match each wanted name to a present one: exactly, or else ignoring case and spacing."""

    def loose(name: str) -> str:
        return " ".join(name.casefold().split())

    present = list(present)
    counts, by_loose = Counter(map(loose, present)), {loose(name): name for name in present}
    return {
        name: name if name in present else by_loose[loose(name)]
        for name in wanted
        if name in present or counts[loose(name)] == 1
    }


def required(fields: Fields | None, present: list[str], file: File) -> dict[str, str]:
    """Map each field to its column of a table. Without `fields`, every column is wanted."""
    check_width(file, len(present))
    return require_columns(fields.sources if fields else present, present, file.name)


def require_columns(wanted: Sequence[str], present: list[str], source: str) -> dict[str, str]:
    """Return the `spellings` of the wanted columns, or raise for the first that is missing."""
    whole = spellings(wanted, present)
    wanted = [part for name in wanted for part in parts_of(name, whole)]
    found = spellings(wanted, present)
    for name in (name for name in wanted if name not in found):
        if numbered := spellings([f"{name} (1)"], present):
            raise OddwatchError(
                f"{source} has different columns named {name!r}; "
                f"call the first {next(iter(numbered.values()))!r}, and so on"
            )
        listed = ", ".join(map(repr, present[:12]))
        hint = suggestion(name, present, 3) or f"; it has {listed}{', …' * (len(present) > 12)}"
        raise OddwatchError(f"{source} has no column {name!r}{hint}")
    return found
