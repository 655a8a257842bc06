import re
from pathlib import Path

from tradex.config.base import Section
from tradex.config.loader import parse_project

PAGE = (Path(__file__).parents[2] / "docs/reference/project-file.md").read_text()


def test_the_reference_names_every_key():
    named = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", PAGE))))
    keys = {key for section in Section.__subclasses__() for key in section.keys_by_spelling()}
    assert keys - named == {"descending"}


def test_the_references_example_loads():
    project = parse_project(re.search(r"```yaml\n(.*?)```", PAGE, re.DOTALL)[1], "example")
    assert project.metrics["weekly_2"].expression == "sma(`takings.2`, 7)"
