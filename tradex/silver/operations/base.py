"""The interface of an operation."""

from abc import ABC, abstractmethod

from tradex.silver.write import Write


class Operation(ABC):
    """One way to change a dataset. The step around it sees to crashes, the plain tree and the ledger."""

    # Whether the ledger keeps the run even if it changed nothing.
    is_always_recorded = True
    # Whether the plain tree and the ledger's partitions are written whole, and not just where they changed.
    republishes = False

    @abstractmethod
    def change(self, write: Write) -> None:
        """Move the head, as a rule through `commit`. It is not called again once the run has moved it."""

    def project(self, write: Write) -> None:
        """Show the head to readers, if the dataset's settings allow it."""
        spec, summary = write.dataset.projection, write.summary
        if spec.enabled and spec.auto_project:
            write.project()
        elif summary.version:
            how = f"tradex project {write.name}" if spec.enabled else "set projection: {enabled: true}"
            summary.notes.append(f"{summary.version} is stored. For readers and metrics to see it: {how}")
