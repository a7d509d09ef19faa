"""Values as a configuration spells them."""

import json


def as_toml(value: object) -> str:
    """JSON's escapes are TOML's too, but it leaves DEL as it is.

    >>> print(as_toml({"name": "phua", "shares": (0.5,)}))
    { name = "phua", shares = [0.5] }
    """
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{key} = {as_toml(own)}' for key, own in value.items())} }}"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
