"""Formats values as TOML."""

import json


def as_toml(value: object) -> str:
    """Format a value as TOML, whose escapes are JSON's except that DEL needs one too.

    >>> print(as_toml({"name": "phua", "shares": (0.5,)}))
    { name = "phua", shares = [0.5] }
    """
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{key} = {as_toml(item)}' for key, item in value.items())} }}"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
