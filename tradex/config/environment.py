"""`${NAME}` in the project file reads the environment."""

import os
import re

from tradex.errors import ConfigError

VARIABLE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}")


def expand(text: str) -> str:
    """Replace each `${NAME}` by its value. A value is never expanded again."""
    return VARIABLE.sub(lambda match: _value(match[1]), text)


def variables_in(text: str) -> list[str]:
    return VARIABLE.findall(text)


def _value(name: str) -> str:
    try:
        return os.environ[name]
    except KeyError:
        raise ConfigError(
            f"The environment variable {name} is not set, and the project file reads it as ${{{name}}}. "
            f"Set it, in a cluster for the workers too: export {name}=…"
        ) from None
