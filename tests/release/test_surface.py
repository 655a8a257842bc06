"""Whatever was written against the release keeps working: today's surface holds all of the recorded one."""

import json

from tests.release import archive, surface

RELEASED = json.loads((archive.RECORDED / "surface.json").read_text())


def test_nothing_that_was_released_is_gone_or_changed(site, server):
    archive.unpack(site.folder)
    today = surface.describe(site, server)
    gone = [f"{topic}: {fact}" for topic, facts in RELEASED.items() for fact in facts if fact not in today[topic]]
    assert not gone, "\n".join(["No longer true:", *gone])
