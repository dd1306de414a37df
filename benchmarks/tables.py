"""Prints results as Markdown."""


def print_row(*cells: object) -> None:
    print(*(f"| {cell}" for cell in cells), "|", flush=True)


def print_header(*titles: str) -> None:
    print_row(*titles)
    print("|---|" + "---:|" * (len(titles) - 1))


def milliseconds(seconds: float) -> str:
    return f"{1e3 * seconds:,.1f}"


def hardware(name: str, device: str) -> str:
    """What targets are stated for."""
    return "H100" if "H100" in name else device
