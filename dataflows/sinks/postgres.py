"""Keeps each alert once in a table of PostgreSQL."""

import re

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.sql import SQL, Identifier

from dataflows.core.batches import Alert
from dataflows.core.errors import OddwatchError
from dataflows.settings.operation import PostgresSettings
from dataflows.sinks.outbox import DeliveryError, Fault

_CREATE = SQL("""
    create table {table} (
        alert_id text primary key,
        raised_at timestamptz not null default now(),
        time timestamptz,
        kind text not null,
        severity text not null,
        event_id text,
        entities jsonb not null,
        message text not null,
        reasons jsonb not null,
        alert jsonb not null
    );
    create index on {table} (raised_at);
    create index on {table} using gin (entities jsonb_path_ops)
""")
_INSERT = SQL("""
    insert into {table}
        (alert_id, time, kind, severity, event_id, entities, message, reasons, alert)
    select alert->>'alert_id', (alert->>'time')::timestamptz, alert->>'kind', alert->>'severity',
        alert->>'event_id', alert->'entities', alert->>'message', alert->'reasons', alert
    from jsonb_array_elements(%s::jsonb) as alerts (alert)
    on conflict do nothing
""")
_DEFAULTS = {
    "application_name": "oddwatch",
    "connect_timeout": "10",
    "keepalives_idle": "30",
    "tcp_user_timeout": "60000",
}
_ESCAPE = re.compile(r"\\(?:u0000|.)")
# The classes of SQLSTATE that blame a row: its data, a constraint, a policy, a limit or a trigger.
_ABOUT_A_ROW = ("22", "23", "27", "44", "54", "P0")


class Postgres:
    """A `Destination` that inserts alerts into a table, which it creates if there is none."""

    name, at_once = "postgres", 500

    def __init__(self, settings: PostgresSettings) -> None:
        assert settings.url is not None
        password = {"password": settings.password.reveal()} if settings.password else {}
        try:
            given = conninfo_to_dict(settings.url.reveal())
            self._address = make_conninfo("", **_DEFAULTS | given | password)
        except psycopg.Error:  # its message would quote the address
            raise OddwatchError(
                "postgres.url must be like postgresql://USER@HOST/DATABASE"
            ) from None
        self._table = Identifier(*settings.table.split("."))
        self._connection: psycopg.Connection | None = None

    def wants(self, alert: Alert) -> bool:
        return True

    def deliver(self, alerts: list[bytes]) -> None:
        try:
            connection = self._connected()
            text = _storable(b",".join(alerts).decode(), connection.info.encoding)
            connection.execute(_INSERT.format(table=self._table), [f"[{text}]"])
        except psycopg.Error as error:
            if (error.sqlstate or "").startswith(_ABOUT_A_ROW) or _breaks_row_security(error):
                # Its message may quote the row.
                raise DeliveryError(type(error).__name__, "alerts") from None
            if self._connection:
                self._connection.close()
            self._connection = None
            fault: Fault = "refusal" if isinstance(error, psycopg.ProgrammingError) else "outage"
            raise DeliveryError(str(error).partition("\n")[0], fault) from None

    def _connected(self) -> psycopg.Connection:
        if self._connection is None:
            connection = psycopg.connect(self._address, autocommit=True, prepare_threshold=None)
            self._connection = connection
            # Using the server's encoding lets `_storable` escape what it cannot hold. SQL_ASCII
            # means no encoding, and stores the bytes of UTF-8 as they are.
            encoding = connection.info.parameter_status("server_encoding")
            wanted = "UTF8" if encoding == "SQL_ASCII" else encoding
            connection.execute(SQL("set client_encoding = {}").format(wanted))
            # "If not exists" would need the right to create, even where the table is there.
            name = self._table.as_string()
            if connection.execute("select to_regclass(%s)", [name]).fetchone() == (None,):
                connection.execute(_CREATE.format(table=self._table))
        return self._connection


def _breaks_row_security(error: psycopg.Error) -> bool:
    """Tell a row that breaks a policy from a missing right, which has the same SQLSTATE."""
    return error.diag.source_function == "ExecWithCheckOptions"


def _storable(json: str, encoding: str) -> str:
    r"""Replace the zero character, and spell out those that the database's encoding lacks.

    >>> print(_storable(r'"5 € \u0000"', "latin-1"))
    "5 \\u20ac \\ufffd"
    """
    json = _ESCAPE.sub(lambda escape: "\ufffd" if escape[0] == r"\u0000" else escape[0], json)

    def spelled(character: re.Match[str]) -> str:
        text = character[0].encode(encoding, "backslashreplace").decode(encoding)
        return text.replace("\\", "\\\\")

    return json if encoding == "utf-8" else re.sub(r"[^\0-\x7f]", spelled, json)
