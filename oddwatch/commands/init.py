"""`oddwatch init`: a configuration to start from."""

import json
from pathlib import Path

from jinja2 import Environment, PackageLoader

from oddwatch.fields import guess_fields
from oddwatch.places import Place


def _toml(value: object) -> str:
    """Text, or a list of it. JSON's escapes are TOML's too, but it leaves DEL as it is."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def configuration(source: str, config: Path | None) -> str:
    place = Place.named(source, config)
    templates = Environment(
        loader=PackageLoader(__package__, "."), trim_blocks=True, keep_trailing_newline=True
    )
    templates.filters["toml"] = _toml
    template = templates.get_template("configuration.toml.jinja")
    return template.render(guess=guess_fields(place), kafka=place.settings.kafka, file=place.file)
