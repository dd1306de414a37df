"""Splits OpenQASM, parameter expressions and conditions into tokens, one at a time."""

import re

from ketserve.problems import Problem, show

NUMBER = r"(?:[0-9]++\.?+[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?+"
NAME = r"[^\W\d]\w*+"
_SYMBOL = r"->|\*\*|[=!<>]=|&&|\|\||\S"
_TOKEN = re.compile(
    rf'\s*+(?:(?P<name>{NAME})|(?P<number>{NUMBER})|(?P<string>"[^"\n]*+")|(?P<symbol>{_SYMBOL})|(?P<end>))'
)


def plain_lines(text: str) -> str:
    """The text without a byte order mark, and with every line ended by a line feed alone."""
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


class Scanner:
    """Holds the next unread token: its `kind`, its text as `token`, and its `offset` in the source."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.seek(0)

    def seek(self, offset: int) -> None:
        found = _TOKEN.match(self.source, offset)
        assert found and found.lastgroup, "The pattern matches at any offset."
        self.kind = kind = found.lastgroup
        self.token = found[kind]
        self.offset = found.start(kind)

    def take(self) -> str:
        token = self.token
        self.seek(self.offset + len(token))
        return token

    def accept(self, token: str) -> bool:
        found = self.token == token
        if found:
            self.take()
        return found

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.expected(repr(token))

    def take_kind(self, kind: str, description: str) -> str:
        if self.kind != kind:
            raise self.expected(description)
        return self.take()

    def take_whole_number(self, most_digits: int) -> int:
        if self.kind != "number" or not self.token.isdigit() or len(self.token) > most_digits:
            raise self.expected(f"a whole number of at most {most_digits:,} digits")
        return int(self.take())

    def expected(self, description: str) -> "SourceProblem":
        found = "the end of the text" if self.kind == "end" else show(self.token)
        return SourceProblem(f"expected {description}, but found {found}.", self.offset)


class SourceProblem(Problem):
    """A problem at one character of a text."""

    def __init__(self, message: str, offset: int) -> None:
        super().__init__(message)
        self.offset = offset
