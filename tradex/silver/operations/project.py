"""Show a stored version to readers, by default the newest."""

from tradex.errors import ConfigError
from tradex.silver.operations.base import Operation
from tradex.silver.write import Write


class ProjectVersion(Operation):
    def change(self, write: Write) -> None:
        if not (write.head and write.head.version_id):
            raise ConfigError(f"{write.name} has no version to project. Run `tradex run {write.name}` first.")

    def project(self, write: Write) -> None:
        if write.head and write.dataset.projection.enabled:
            target = write.request.target
            said = "is projected" if write.project(target) else "was projected already; --force does it again"
            write.summary.notes.append(f"{target or write.head.version_id} {said}")
