"""Initial states, and the changes in a qureg's journal."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from ketserve.operator_arrays import join, trim_data
from ketserve.operators import Operators
from ketserve.program import Apply, SetAmplitudes
from ketserve.states import BlankState, Change, CopiedState, DebugState, GivenState, InitialState, ProductState
from ketserve.stored.documents import Document, decode_array, dump, load

FORMAT_VERSION = 1
_TYPES: dict[str, type] = {
    "product": ProductState,
    "blank": BlankState,
    "debug": DebugState,
    "given": GivenState,
    "copied": CopiedState,
    "set_amplitudes": SetAmplitudes,
}
_NAMES = {shape: name for name, shape in _TYPES.items()}
_SHORT_DATA = 16
"""One gate's worth, which is quicker to store than to trim."""


def pack_state(state: InitialState | SetAmplitudes) -> Document:
    return {"type": _NAMES[type(state)], **{name: value for name, value in vars(state).items() if name != "when"}}


def unpack_state(stored: Document) -> Any:
    fields: Document = {name: decode_array(value) if name == "values" else value for name, value in stored.items()}
    return _TYPES[fields.pop("type")](**fields)


def encode_changes(changes: Sequence[Change]) -> bytes:
    """Operators that share their data are stored as one table, so that a large matrix is there only once."""
    numbers = {change: number for number, change in enumerate(dict.fromkeys(changes))}
    tables: defaultdict[int, _Table] = defaultdict(lambda: _Table(len(tables)))
    entries = [
        tables[id(change.operators.data)].add(change) if isinstance(change, Apply) else pack_state(change)
        for change in numbers
    ]
    order = list(map(numbers.__getitem__, changes))
    return dump(
        FORMAT_VERSION, {"tables": [table.finish() for table in tables.values()], "changes": entries, "order": order}
    )


def decode_changes(stored: bytes) -> list[Change]:
    document = load(stored, "journal", FORMAT_VERSION)
    tables = [Operators(*map(decode_array, table)) for table in document["tables"]]
    changes = [
        Apply(tables[entry["table"]].part(*entry["rows"]), entry["left_only"])
        if entry["type"] == "apply"
        else unpack_state(entry)
        for entry in document["changes"]
    ]
    return list(map(changes.__getitem__, document["order"]))


class _Table:
    def __init__(self, number: int) -> None:
        self._number = number
        self._parts: list[Operators] = []
        self._length = 0

    def add(self, change: Apply) -> Document:
        start = self._length
        self._length += len(change.operators.kinds)
        self._parts.append(change.operators)
        return {"type": "apply", "table": self._number, "rows": (start, self._length), "left_only": change.left_only}

    def finish(self) -> Operators:
        operators = join(self._parts)
        return trim_data(operators) if len(operators.data) > _SHORT_DATA else operators
