"""The exceptions that Ketserve raises."""


class KetserveError(Exception):
    """A failure with a stable `code` for programs and a `detail` for people."""

    def __init__(self, code: str, detail: str) -> None:
        super().__init__(code, detail)
        self.code = code
        self.detail = detail

    def __str__(self) -> str:
        return self.detail


class InvalidRequest(KetserveError):
    """A request that can never run as written. `detail` names the place, the value and the remedy."""


class QuregsNeeded(Exception):
    """A request cannot be checked without the shapes of these quregs. Fetch them, and check it again."""

    def __init__(self, ids: tuple[str, ...]) -> None:
        super().__init__(ids)
        self.ids = ids
