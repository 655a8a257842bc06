"""Running a project's own Python code, in a process of its own."""
