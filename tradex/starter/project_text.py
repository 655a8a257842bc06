"""Proposals as the text of a project file."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import yaml

from tradex.starter.proposals import Proposal, Setting, Value

SCHEMA_FILE = ".tradex.schema.json"
_WIDTH = 100
_PLAIN = re.compile(r"[^\W\d][\w./*()-]*( [\w./*()-]+)*")
_RESERVED = ("null", "true", "false", "yes", "no", "on", "off", "y", "n")
_EXAMPLE = """\
# Say where your files are, then type `tradex run`:
#
# datasets:
#   sales:
#     source: {files: data/sales_*.csv}
#     event_time: created_at
#   rates:
#     kind: series
#     source: {files: data/rates.csv}"""


def project_text(
    project: str, timezone: Setting, keys: Mapping[str, Any], proposals: Sequence[Proposal], left_out: Sequence[str]
) -> str:
    lines = [
        f"# yaml-language-server: $schema={SCHEMA_FILE}",
        "# Change anything here, or add files that match, then type `tradex run`.",
        "",
        f"project: {_spelt(project)}",
        *_setting(timezone),
        *(yaml.safe_dump(keys, allow_unicode=True, sort_keys=False).splitlines() if keys else ()),
        "",
        "datasets:" if proposals else _EXAMPLE,
    ]
    for proposal in proposals:
        lines += [*_dataset(proposal), ""]
    if reported := [proposal for proposal in proposals if proposal.day]:
        lines += ["# A first report, to change or to copy: an aggregator groups rows, and a report publishes them."]
        lines += ["aggregators:"]
        for proposal in reported:
            lines += [f"  {_spelt(proposal.report)}:", f"    from: {_spelt(proposal.name)}"]
            lines += [f"    by: {_spelt({'day': proposal.day or ''})}", f"    measures: {_spelt(proposal.measures)}"]
        lines += ["reports:"]
        lines += [f"  {_spelt(p.report)}: {_spelt({'from': p.report, 'order_by': ['day']})}" for p in reported] + [""]
    if code := next((code for p in proposals for code in p.codes if "`" not in code), None):
        formula = f"sma({code if re.fullmatch(r'[A-Za-z][A-Za-z0-9_]*', code) else f'`{code}`'}, 12)"
        lines += ["# Metrics are formulas over series. For one, remove the # from these lines:"]
        lines += ["# metrics:", f"#   moving_average: {_spelt(formula)}", ""]
    lines += [_comment(f"Left out: {reason}") for reason in left_out]
    return "\n".join(lines).rstrip() + "\n"


def _dataset(proposal: Proposal) -> Iterator[str]:
    yield f"  {_comment(proposal.summary[0].upper() + proposal.summary[1:] + '.' + proposal.remark)}"
    yield from (f"  {_comment(f'CHOOSE: {question}')}" for question in proposal.questions)
    yield f"  {_spelt(proposal.name)}:"
    where: Value = proposal.patterns[0] if len(proposal.patterns) == 1 else proposal.patterns
    for setting in (Setting("source", {proposal.source: proposal.origin or where}), *proposal.settings):
        yield from (f"    {line}" for line in _setting(setting))


def _setting(setting: Setting) -> Iterator[str]:
    line = f"{'# ' * setting.is_offer}{setting.key}: {_spelt(setting.value)}"
    comment = f"  {_comment(setting.comment)}" if setting.comment else ""
    if len(line) <= _WIDTH - 20 or setting.is_offer or not isinstance(setting.value, dict):
        yield line + comment
        return
    yield f"{setting.key}:{comment}"
    for key, value in setting.value.items():
        if isinstance(value, list):
            yield from (f"  {_spelt(key)}:", *(f"    - {_spelt(item)}" for item in value))
        else:
            yield f"  {_spelt(key)}: {_spelt(value)}"


def _spelt(value: Value) -> str:
    if isinstance(value, int):
        return str(value).lower()
    if isinstance(value, list):
        return f"[{', '.join(map(_spelt, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_spelt(key)}: {_spelt(item)}" for key, item in value.items()) + "}"
    if _PLAIN.fullmatch(value) and value.lower() not in _RESERVED:
        return value
    return yaml.safe_dump(value, default_style='"', allow_unicode=True, width=1 << 30).strip()


def _comment(text: str) -> str:
    return "# " + "".join(character if character.isprintable() else "?" for character in text)
