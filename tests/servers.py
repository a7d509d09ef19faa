"""PostgreSQL, and a web server that answers as a test tells it to; both on loopback."""

import json
import os
import shutil
import subprocess
import tempfile
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psycopg

from tests.broker import PASSWORD, free_port


def postgres_programs():
    found = [shutil.which("initdb"), *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))]
    return next((Path(path).parent for path in found if path), None)


class Postgres:
    def __init__(self, folder):
        self._data, self.port = folder / "data", free_port()
        self._owner = "nobody" if os.getuid() == 0 else None  # it refuses to run as root
        (password := folder / "password").write_text(PASSWORD)
        if self._owner:
            shutil.chown(folder, self._owner)
        self.url = f"postgresql://postgres@127.0.0.1:{self.port}/postgres"
        options = ["-U", "postgres", "-A", "scram-sha-256", "-E", "UTF8", "--no-locale", "-N"]
        self._run("initdb", *options, f"--pwfile={password}")

    def _run(self, program, *arguments):
        command = [postgres_programs() / program, "-D", self._data, *arguments]
        subprocess.run(command, user=self._owner, cwd="/", check=True, stdout=subprocess.DEVNULL)

    def start(self):
        self._run(
            "pg_ctl", "start", "-l", self._data / "log", "-o", f"-h 127.0.0.1 -p {self.port} -k ''"
        )

    def stop(self):
        self._run("pg_ctl", "stop", "-m", "immediate")

    def query(self, sql, **login):
        with psycopg.connect(self.url, autocommit=True, **{"password": PASSWORD} | login) as link:
            cursor = link.execute(sql)
            return cursor.fetchall() if cursor.description else None

    def alert_ids(self):
        with suppress(psycopg.errors.UndefinedTable):
            return {row[0] for row in self.query("select alert_id from oddwatch_alerts")}
        return set()


@contextmanager
def running_postgres():
    with tempfile.TemporaryDirectory() as folder:
        postgres = Postgres(Path(folder))
        postgres.start()
        try:
            yield postgres
        finally:
            with suppress(subprocess.CalledProcessError):
                postgres.stop()


class Web:
    """`answer(request)` gives a status, a body for JSON, and optionally headers."""

    def __init__(self):
        self.answer, self.requests, web = lambda _: (200, {}), [], self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                self.body = self.rfile.read(length := int(self.headers.get("Content-Length", 0)))
                if len(self.body) < length or (self.command == "POST" and not length):
                    return  # the sender was killed
                self.status, body, *headers = web.answer(self)
                web.requests.append(self)
                with suppress(OSError):
                    self.send_response(self.status)
                    for header in dict(*headers).items():
                        self.send_header(*header)
                    self.send_header("Content-Type", "application/json")
                    self.end_headers()
                    self.wfile.write(json.dumps(body).encode())

            def do_POST(self):
                self.do_GET()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def alert_ids(self):
        return {json.loads(r.body)["alert_id"] for r in [*self.requests] if r.status == 200}

    def close(self):
        self._server.shutdown()
        self._server.server_close()
