"""The fixtures are what releases have written, so they never change."""

import json
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest

from ketserve import KetserveError, stored
from ketserve.jobs import CheckedJob, check_job
from ketserve.program import Apply, SetAmplitudes
from ketserve.states import BlankState, CopiedState, DebugState, GivenState, ProductState
from ketserve.stored.migrations import from_format_1
from tests.client import interpreter
from tests.client.helpers import QUREGS, final_state, ops_job
from tests.random_circuits import as_pairs, random_ops, random_state, random_unitary
from tests.reference import simulate

FIXTURES = Path(__file__).parent / "fixtures"
STATES = [ProductState(1, 2), BlankState(), DebugState(), GivenState(np.array([[0.5, 0.5j], [-0.5j, 0.5]]))]
CHANNELS = [
    {"op": "amplitude_damp", "qubits": [0, 2], "params": [0.2]},
    {"op": "pauli_channel", "qubits": [1], "params": [0.1, 0.2, 0.3]},
    {"op": "depolarize", "qubits": [2, 1], "params": [0.3]},
    {"op": "dephase", "qubits": [0], "params": [0.1]},
]


def long_sweep():
    outputs = {name: {"type": "probabilities"} for name in ("dtype", "shape", "tail")}
    circuit = {"num_qubits": 1, "ops": [{"op": "rx", "qubits": [0], "params": ["a*b"]}]}
    return check_job({"circuit": circuit, "outputs": outputs, "sweep": [{"a": [*range(520)]}, {"b": [*range(1, 531)]}]})


@pytest.mark.parametrize("is_fresh", [False, True])
def test_long_arrays_follow_a_stored_job_as_bytes(is_fresh):
    data = long_sweep().to_bytes() if is_fresh else (FIXTURES / "stored_format_3_tail.bin").read_bytes()
    opened = CheckedJob.from_bytes(data)
    assert len(data) < 8 * (520 + 530) + 2000
    assert list(opened.outputs) == ["dtype", "shape", "tail"]
    values = opened.points.formula_values(0, opened.points.count)
    assert np.array_equal(values.reshape(520, 530), np.outer(range(520), range(1, 531)))


def contents(value):
    """Nested values with the name of each one's type, which NumPy can compare."""
    if hasattr(value, "__dataclass_fields__"):
        return [type(value).__name__, contents(asdict(value))]
    if isinstance(value, dict):
        return [[key, contents(entry)] for key, entry in value.items()]
    if isinstance(value, list | tuple):
        return [type(value).__name__, *map(contents, value)]
    return [str(value.dtype), value.round(14)] if isinstance(value, np.ndarray) else value


@pytest.mark.parametrize(
    ("version", "request_file"),
    [
        (1, "request.json"),
        (2, "dynamic_request.json"),
        (3, "swept_request.json"),
        ("3_gradient", "gradient_request.json"),
        (4, "swept_request.json"),
        ("4_dynamic", "dynamic_request.json"),
    ],
)
@pytest.mark.parametrize("is_fresh", [False, True])
def test_a_stored_job_opens_as_it_was(version, request_file, is_fresh):
    job = check_job(json.loads((FIXTURES / request_file).read_bytes()), quregs=QUREGS)
    data = job.to_bytes() if is_fresh else (FIXTURES / f"stored_format_{version}.json").read_bytes()
    opened = CheckedJob.from_bytes(data)
    for name in vars(job).keys() - {"circuit", "result_bytes"} | {"num_clbits", "registers"}:
        np.testing.assert_equal(contents(getattr(opened, name)), contents(getattr(job, name)), name)
    for point in range(job.points.count):
        np.testing.assert_equal(contents(opened.program(point)), contents(job.program(point)))


@pytest.mark.parametrize("count", [3, 127, 128, 129, 300])
def test_the_numbers_of_formulas_come_back(count):
    ops = [{"op": "u2", "qubits": [0], "params": [f"a*{weight}", 1]} for weight in range(count)]
    opened = CheckedJob.from_bytes(ops_job(1, ops, sweep={"a": [1]}).to_bytes())
    assert opened.circuit.groups[0].formulas.tolist() == [[number, -1] for number in range(count)]


def test_format_1_still_gives_its_state():
    ops = json.loads((FIXTURES / "request.json").read_bytes())["circuit"]["ops"]
    opened = CheckedJob.from_bytes((FIXTURES / "stored_format_1.json").read_bytes())
    assert (opened.precision, opened.seed, opened.name, opened.timeout_s) == ("single", 2**62 + 1, "état", 2.5)
    np.testing.assert_allclose(final_state(opened), simulate(4, ops), atol=1e-12)


@pytest.mark.parametrize("sources", [[1, 0], [3, None, 3, None], [3, 3], [None]])
def test_shots_of_format_1_read_the_same_qubits(sources):
    document, measured = json.loads((FIXTURES / "stored_format_1.json").read_bytes()), {1: 3, 3: 3}
    document["circuit"] |= {"num_clbits": 4, "measured": list(measured.items())}
    document["outputs"]["counts"]["sources"] = sources
    counts = from_format_1(document)["outputs"]["counts"]
    assert [measured.get(bit) if counts["of_clbits"] else bit for bit in counts["bits"]] == sources
    assert len(set(counts["bits"])) == len(sources)


@pytest.mark.parametrize("decode", [CheckedJob.from_bytes, stored.decode_changes])
def test_a_later_format_is_not_misread(decode):
    with pytest.raises(KetserveError, match="format 5"):
        decode(b'{"format": 5}')


@pytest.mark.parametrize("state", [*STATES, CopiedState("source")])
def test_initial_states_come_back(state):
    np.testing.assert_equal(contents(stored.decode_changes(stored.encode_changes([state]))[0]), contents(state))


def journal():
    operators = ops_job(3, [{"op": "cx", "qubits": [2, 0]}, *CHANNELS]).operators()
    twice = Apply(operators, left_only=True)
    return [*STATES, twice, SetAmplitudes(3, np.array([1j, 2])), twice]


@pytest.mark.parametrize("is_fresh", [False, True])
def test_a_journal_comes_back(is_fresh):
    data = stored.encode_changes(journal()) if is_fresh else (FIXTURES / "journal_format_1.json").read_bytes()
    changes = stored.decode_changes(data)
    np.testing.assert_equal(contents(changes), contents(journal()))
    assert changes[4] is changes[6] and stored.decode_changes(stored.encode_changes([])) == []


@pytest.mark.parametrize("seed", range(8))
def test_parts_of_circuits_act_as_before(seed):
    rng = np.random.default_rng(seed)
    changes = []
    for _ in range(2):
        operators = ops_job(3, rng.permutation(random_ops(rng, 3, 12) + CHANNELS).tolist()).operators()
        starts = rng.integers(len(operators.kinds) - 5, size=4).tolist()
        changes += [Apply(operators.part(start, start + length)) for length, start in enumerate(starts)]
        changes.append(Apply(operators.part(len(operators.kinds) - 5, len(operators.kinds))))
    state = random_state(rng, 3)
    rho = np.outer(state, state.conj())
    for change, opened in zip(changes, stored.decode_changes(stored.encode_changes(changes)), strict=True):
        np.testing.assert_array_equal(interpreter.apply(opened, rho), interpreter.apply(change, rho))
        assert all(array.flags.c_contiguous and array.flags.writeable for array in opened.operators)


def test_a_journal_holds_only_what_it_uses_and_that_once():
    wide = {"op": "unitary", "qubits": list(range(6)), "matrix": as_pairs(random_unitary(np.random.default_rng(0), 6))}
    operators = ops_job(6, [wide] + [{"op": "h", "qubits": [0]}] * 10_000).operators()
    assert len(stored.encode_changes([Apply(operators.part(5, 7))])) < 1000
    assert len(stored.encode_changes([Apply(operators.part(0, 2)) for _ in range(20)])) < 2 * 16 * 4**6
