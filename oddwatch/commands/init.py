"""`oddwatch init`: prints a configuration to start from."""

from pathlib import Path

from jinja2 import Environment, PackageLoader

from dataflows.core.expressions import spelled_field
from dataflows.sources.files.inputs import check_readable
from oddwatch.console.terminal import say
from oddwatch.console.toml import as_toml
from oddwatch.inputs.fields import infer_from_sample, input_for
from oddwatch.inputs.location import Location


def configuration(source: str, config: Path | None) -> str:
    location = Location.named(source, config)
    templates = Environment(
        loader=PackageLoader(__package__, "."), trim_blocks=True, keep_trailing_newline=True
    )
    templates.filters |= {"toml": as_toml, "condition": _as_literal, "field": spelled_field}
    template = templates.get_template("configuration.toml.jinja")
    inferred = infer_from_sample(location)
    reading = input_for(inferred.fields, location)
    if location.file:  # report an ambiguous column now, not at the first replay
        check_readable(location.file, inferred.fields)
    location.print_notes()
    for remark in (
        *map("Warning: {}".format, inferred.doubts),
        *map("Note: {}".format, inferred.notes),
    ):
        say(remark, style="yellow")
    given, kafka = reading.model_dump(exclude_defaults=True), location.settings.kafka
    return template.render(inferred=inferred, given=given, kafka=kafka, file=location.file)


def _as_literal(text: str) -> str:
    """Format an expression as TOML, without escapes where it can."""
    return f"'{text}'" if text.isprintable() and "'" not in text else as_toml(text)
