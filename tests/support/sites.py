"""A project folder under test, driven as its user would: by the command and by the Python API."""

import csv
import io
import json
import os
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from textwrap import dedent

from sqlalchemy import NullPool, create_engine, make_url, text

from tradex import Project
from tradex.cli.main import run
from tradex.config.settings import Settings
from tradex.store.urls import open_store


@dataclass(frozen=True)
class Answer:
    status: int
    out: str
    err: str

    def json(self):
        return json.loads(self.out)


class FakeClock:
    def __init__(self, start="2025-01-15T12:00:00"):
        self.set(start)

    def __call__(self):
        return self.now

    def set(self, moment):
        self.now = datetime.fromisoformat(moment).replace(tzinfo=UTC)

    def advance(self, **amount):
        self.now += timedelta(**amount)


class Site:
    """Its settings are those in the environment, which the fixtures set."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        # A test that damages the store on purpose, or leaves a run cut short, turns this off.
        self.verifies = True

    def configure(self, project_file):
        self.put("tradex.yaml", project_file)

    def put(self, path, content):
        file = self.folder / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else dedent(content).lstrip("\n").encode())
        return file

    def project(self, **options):
        return Project(self.folder, **options)

    def cli(self, *arguments, status=0):
        """Run a command in this process. `status=None` accepts any exit status."""
        out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
        with redirect_stdout(out), redirect_stderr(err):
            code = run(["-C", str(self.folder), *map(str, arguments)])
        answer = Answer(code, out.buffer.getvalue().decode(), err.buffer.getvalue().decode())
        assert status in (None, code), f"tradex {' '.join(map(str, arguments))}: {code}\n{answer.out}{answer.err}"
        return answer

    def spawn(self, *arguments, **options):
        """Start a command as a process of its own."""
        command = [sys.executable, "-m", "tradex", "-C", str(self.folder), *map(str, arguments)]
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen(command, **{"env": os.environ, **streams, **options})

    def rows(self, *arguments):
        """What `show` prints, without its header, as tuples of text."""
        lines = csv.reader(io.StringIO(self.cli("show", *arguments, "--format", "csv").out))
        return [tuple(line) for line in lines][1:]

    def status(self):
        return self.cli("status", "--format", "json").json()

    def runs(self):
        return self.cli("runs", "--format", "json").json()

    @property
    def store(self):
        return open_store(Settings.from_environment(self.folder).store_url)

    def ledger(self, query, **parameters):
        with _engine(Settings.from_environment(self.folder).database_url).begin() as db:
            result = db.execute(text(query), parameters)
            return [tuple(row) for row in result] if result.returns_rows else []


@lru_cache(maxsize=1)
def _engine(address):
    """Tests poll the ledger, and an engine is slow to make. It keeps no connection, as they also remove the ledger."""
    url = make_url(address)
    url = url if url.drivername == "sqlite" else url.set(drivername="postgresql+psycopg2")
    return create_engine(url, poolclass=NullPool)
