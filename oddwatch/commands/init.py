"""`oddwatch init`: prints a configuration to start from."""

from pathlib import Path

from jinja2 import Environment, PackageLoader

from dataflows.sources.files.inputs import check_readable
from oddwatch.console.toml import as_toml
from oddwatch.inputs.fields import infer_from_sample
from oddwatch.inputs.location import Location


def configuration(source: str, config: Path | None) -> str:
    location = Location.named(source, config)
    templates = Environment(
        loader=PackageLoader(__package__, "."), trim_blocks=True, keep_trailing_newline=True
    )
    templates.filters["toml"] = as_toml
    template = templates.get_template("configuration.toml.jinja")
    inferred = infer_from_sample(location)
    if location.file:  # report an ambiguous column now, not at the first replay
        check_readable(location.file, inferred.fields)
    location.print_notes()
    settings = location.settings
    given = settings.input.model_dump(exclude_defaults=True)
    return template.render(inferred=inferred, given=given, kafka=settings.kafka, file=location.file)
