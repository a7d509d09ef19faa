"""A real schema registry on loopback: Apicurio's, which serves Confluent's interface too."""

import subprocess
import tarfile
import tempfile
from contextlib import contextmanager

from tests.broker import JARS, free_port, wait_for
from tests.live import fetch

VERSION = "2.3.1.Final"
FOLDER = JARS.with_name(f"apicurio-{VERSION}")


def fetch_registry():
    if FOLDER.exists():
        return
    FOLDER.parent.mkdir(exist_ok=True)
    artifact = f"io.apicurio:apicurio-registry-app:{VERSION}:tar.gz:all"
    with tempfile.TemporaryDirectory(dir=FOLDER.parent) as scratch:
        goal = ["dependency:copy", f"-Dartifact={artifact}", "-DoutputDirectory=."]
        subprocess.run(["mvn", "-q", "-B", *goal], cwd=scratch, check=True)
        with tarfile.open(f"{scratch}/apicurio-registry-app-{VERSION}-all.tar.gz") as archive:
            archive.extractall(unpacked := FOLDER.parent / scratch / "unpacked", filter="data")
        unpacked.rename(FOLDER)


@contextmanager
def running_registry():
    """Yields its URL."""
    fetch_registry()
    port, (jar,) = free_port(), FOLDER.glob("*-runner.jar")
    options = ["-Xmx512m", "-Dquarkus.http.host=127.0.0.1", f"-Dquarkus.http.port={port}"]
    with subprocess.Popen(["java", *options, "-jar", jar], stdout=subprocess.DEVNULL) as process:
        try:
            url = f"http://127.0.0.1:{port}/apis/ccompat/v6"
            wait_for(lambda: fetch(f"{url}/subjects"), 120)
            yield url
        finally:
            process.kill()
