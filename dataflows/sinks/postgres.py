"""Keeps each alert once in a table of PostgreSQL."""

import re

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.sql import SQL, Identifier

from dataflows.batches import Alert
from dataflows.errors import OddwatchError
from dataflows.settings.operation import PostgresSettings
from dataflows.sinks.outbox import DeliveryError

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


class Postgres:
    """A `Destination`. It creates its table if there is none."""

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
        # PostgreSQL cannot store a zero character in any text.
        text = _ESCAPE.sub(
            lambda escape: escape[0].replace("u0000", "ufffd"), b",".join(alerts).decode()
        )
        try:
            self._connected().execute(_INSERT.format(table=self._table), [f"[{text}]"])
        except psycopg.Error as error:
            if self._connection:
                self._connection.close()
            self._connection = None
            # An error about data may quote it.
            quotes = isinstance(error, psycopg.DataError | psycopg.IntegrityError)
            cause = type(error).__name__ if quotes else str(error).partition("\n")[0]
            raise DeliveryError(cause) from None

    def _connected(self) -> psycopg.Connection:
        if self._connection is None:
            self._connection = connection = psycopg.connect(
                self._address, autocommit=True, prepare_threshold=None
            )
            # "If not exists" would need the right to create, even where the table is there.
            name = self._table.as_string()
            if connection.execute("select to_regclass(%s)", [name]).fetchone() == (None,):
                connection.execute(_CREATE.format(table=self._table))
        return self._connection
