"""The implementations of one interface, by name."""

from collections.abc import Iterator, Mapping
from pkgutil import resolve_name
from typing import TypeVar

Member = TypeVar("Member")


class Registry(Mapping[str, Member]):
    """Members in the order given. One given as "module:attribute" is imported only when it is used."""

    def __init__(self, **members: Member | str) -> None:
        self._members = members

    def register(self, name: str, member: Member | str, *, first: bool = False) -> None:
        """`first` is for a registry whose members are asked in turn."""
        if name in self._members:
            raise ValueError(f'"{name}" is registered already.')
        self._members = {name: member, **self._members} if first else {**self._members, name: member}

    def __getitem__(self, name: str) -> Member:
        member = self._members[name]
        return resolve_name(member) if isinstance(member, str) else member

    def __contains__(self, name: object) -> bool:
        return name in self._members

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)
