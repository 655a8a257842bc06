"""Have a release write the files under recorded/: python -m tests.release.record COMMIT"""

import json
import os
import re
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

from tests.release import archive, history
from tests.support.api_server import ApiServer


def record(release, scratch, server):
    # These import TradeX, which must be the release's.
    import tradex
    from tests.release import surface
    from tests.support.sites import Site

    assert Path(tradex.__file__).is_relative_to(release)
    site = Site(scratch / "bakery")
    site.configure(history.PROJECT)
    with patch("tradex.jobs.owners._machine", lambda: "laptop"):
        for day in history.RECORDED_DAYS:
            history.live(site, server, day)
        with patch.dict(tradex.Project.__init__.__kwdefaults__, clock=history.evening_of(day)):
            site.cli("retract", "sales", "in/sales/trial.csv")
    site.cli("verify")
    for file in filter(Path.is_file, site.folder.rglob("*")):
        for private in (str(scratch), socket.gethostname(), server.url):
            assert private.encode() not in file.read_bytes(), f"{file} holds {private}"
    archive.pack(site.folder)

    answers = {"rows": history.rows(site), "versions": history.versions(site)}
    history.live(site, server, history.NEXT_DAY)
    answers["rows a day later"] = history.rows(site)
    save("answers.json", answers)

    site = Site(scratch / "again")
    archive.unpack(site.folder)
    save("surface.json", public(surface.describe(site, server), release / "docs" / "reference"))


def public(facts, reference):
    """Of tables, manifests and Python, only what the release's manual names is promised."""

    def named_in(page, pattern):
        return set(re.findall(r"\w+", " ".join(re.findall(pattern, (reference / page).read_text()))))

    stored, python = named_in("store.md", r"(?<!`)`([^`\n]+)`(?!`)"), named_in("python.md", r"(?m)^\| `(\w+)")
    is_promised = {
        "ledger": lambda fact: fact.split()[0] in stored,
        "manifests": lambda fact: stored.issuperset(re.findall(r"\.(\w+)", fact)),
        "python": lambda fact: fact.startswith("Project .__init__") or python.issuperset(re.findall(r" \.(\w+)", fact)),
    }
    return {topic: fewest(set(filter(is_promised.get(topic), found))) for topic, found in facts.items()}


def fewest(facts):
    """Without those that a longer one implies, as a field's type implies the field."""
    implied = {fact[: mark.start()].strip() for fact in facts for mark in re.finditer(r"[.:\[]", fact)}
    return sorted(facts - implied)


def save(name, document):
    (archive.RECORDED / name).write_text(json.dumps(document, indent=1, ensure_ascii=False) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, ApiServer() as api:
        code = Path(folder) / "release"
        code.mkdir()
        files = subprocess.check_output(["git", "archive", sys.argv[1], "tradex", "alembic", "docs"])
        subprocess.run(["tar", "-x", "-C", code], input=files, check=True)
        sys.path.insert(0, str(code))
        os.environ["BAKERY_API"] = api.url
        record(code, Path(folder), api)
