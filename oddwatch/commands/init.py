"""`oddwatch init`: a configuration to start from."""

from pathlib import Path

from jinja2 import Environment, PackageLoader

from dataflows.sources.files.inputs import check_readable
from oddwatch.console.toml import as_toml
from oddwatch.inputs.fields import guess_fields
from oddwatch.inputs.location import Location


def configuration(source: str, config: Path | None) -> str:
    place = Location.named(source, config)
    templates = Environment(
        loader=PackageLoader(__package__, "."), trim_blocks=True, keep_trailing_newline=True
    )
    templates.filters["toml"] = as_toml
    template = templates.get_template("configuration.toml.jinja")
    guess = guess_fields(place)
    if place.file:  # so that a column which reads two ways is named now
        check_readable(place.file, guess.fields)
    place.tell_notes()
    return template.render(
        guess=guess,
        given=place.settings.input.model_dump(exclude_defaults=True),
        kafka=place.settings.kafka,
        file=place.file,
    )
