"""A number with its noun, for messages."""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1 and not noun.endswith('s'))}"
