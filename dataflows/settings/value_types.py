"""The types of value that a key of the configuration can hold."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, SecretStr, model_validator

from dataflows.core.durations import LONGEST, microseconds
from dataflows.core.errors import OddwatchError
from dataflows.core.fields import Name, Section

Duration = Annotated[int, BeforeValidator(microseconds), Field(le=LONGEST)]
TopicName = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,249}$")]


class Secret(Section):
    """A value that never prints: as written, or `{ env = "NAME" }`, or `{ file = "path" }`."""

    text: SecretStr | None = None
    env: Name | None = None
    file: Path | None = None

    @model_validator(mode="before")
    @classmethod
    def _as_written(cls, value: object) -> object:
        if isinstance(value, str | int | float):
            return {"text": str(value).lower() if isinstance(value, bool) else str(value)}
        return value

    @model_validator(mode="after")
    def _from_one_place(self) -> Self:
        if len(self.model_fields_set) != 1:
            raise ValueError('must be text, { env = "NAME" } or { file = "path" }')
        return self

    def reveal(self) -> str:
        """Read the secret only now, so that a command needs just the secrets that it uses."""
        if self.text is not None:
            return self.text.get_secret_value()
        if self.env:
            found = os.environ.get(self.env, "")
        else:
            assert self.file is not None
            try:
                found = self.file.read_text(encoding="utf-8-sig").rstrip("\n")
            except UnicodeDecodeError:
                raise OddwatchError(f"the secret in {self.file} must be text in UTF-8") from None
        if not found:
            raise OddwatchError(f"the secret in {self.file or f'${self.env}'} is missing or empty")
        return found


def revealed(secrets: dict[str, Secret]) -> dict[str, str]:
    return {name: secret.reveal() for name, secret in secrets.items()}


def without_secrets(text: str, secrets: Iterable[str]) -> str:
    """Blank out each of `secrets` in a library's message.

    >>> without_secrets("no mechanism hunter2 in 12", ["hunter2", "1"])
    'no mechanism *** in 12'
    """
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", text)
    return text
