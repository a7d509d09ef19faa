"""`oddwatch init`: a configuration to start from."""

from pathlib import Path

from jinja2 import Environment, PackageLoader

from dataflows.files.reader import FileReader
from oddwatch.fields import guess_fields
from oddwatch.places import Place
from oddwatch.toml import as_toml


def configuration(source: str, config: Path | None) -> str:
    place = Place.named(source, config)
    templates = Environment(
        loader=PackageLoader(__package__, "."), trim_blocks=True, keep_trailing_newline=True
    )
    templates.filters["toml"] = as_toml
    template = templates.get_template("configuration.toml.jinja")
    guess = guess_fields(place)
    if place.file:  # so that a column which reads two ways is named now
        FileReader(place.file, guess.fields, 1, "file").close()
    place.tell_notes()
    return template.render(
        guess=guess,
        given=place.settings.input.model_dump(exclude_defaults=True),
        kafka=place.settings.kafka,
        file=place.file,
    )
