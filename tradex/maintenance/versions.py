"""Giving up old versions. The first that stays no longer names the one before, and vacuum takes their files."""

from tradex.maintenance.inventory import DatasetFiles, ResultFiles
from tradex.publish.layout import ResultLayout
from tradex.store.base import Store


def cut_dataset(files: DatasetFiles, first: str) -> None:
    """`first` must be projected already, if any version is."""
    store, layout, head, shown = files.store, files.layout, files.head.value, files.projection.value
    if shown and shown.projected_versions[0] < first:
        kept = tuple(name for name in shown.projected_versions if name >= first)
        files.projection.commit(shown.replace(projected_versions=kept), (), lambda: None)
    if (version := files.versions[first]) and version.parent:
        # The rows that are still bad lie with the version that met them.
        listed = {entry.key for entry in (head.bad_rows if head else ())}
        older = (one for one in files.versions.values() if one and one.version_id < first)
        hashes = {key: digest for one in older for key, digest in one.file_hashes.items() if key in listed}
        version = version.replace(parent=None, file_hashes=version.file_hashes | hashes)
        _rewrite(store, layout.version_manifest(first), version.to_bytes())
    folders = files.version_folders(f"{layout.root}versions/")
    store.delete(layout.version_manifest(name) for name in folders if name < first)


def cut_result(files: ResultFiles, first: str, *, restates: bool = False) -> None:
    """With `restates`, the current version's own manifest forgets its earlier inputs, checks and groups."""
    store, layout, current = files.store, files.layout, files.current.value
    if current and current.version_ts == first and current.previous:
        files.current.commit(current.replace(previous=None), (), lambda: None)
    if (version := current if restates else files.versions[first]) and (version.previous or restates):
        _rewrite(store, layout.manifest(first), version.replace(previous=None).to_bytes())
    store.delete(layout.manifest(name) for name in files.version_folders(layout.root) if name < first)


def remove_result(store: Store, layout: ResultLayout) -> None:
    store.delete([layout.current])
    store.clear(layout.root)


def _rewrite(store: Store, key: str, data: bytes) -> None:
    store.swap(key, data, store.get(key))
    store.outdate_copies(only_manifests=True)
