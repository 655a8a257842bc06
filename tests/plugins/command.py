"""The `tradex` command with the toys registered: python -m tests.plugins.command ARGUMENTS"""

from tests.plugins import toy_format, toy_producer, toy_source  # noqa: F401
from tradex.cli.main import main

if __name__ == "__main__":
    main()
