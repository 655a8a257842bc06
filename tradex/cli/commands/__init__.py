"""The commands, by subject. Each imports the engine only when it runs, so that `--help` is quick."""
