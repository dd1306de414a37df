"""The shape of a request for a job, and of one for a qureg."""

from typing import Annotated, Literal, NotRequired

from pydantic import ConfigDict, Field, with_config
from typing_extensions import TypedDict  # pydantic cannot read the standard one before Python 3.12.

from ketserve.operators import Method, Precision
from ketserve.schema.circuits import CircuitRequest
from ketserve.schema.fields import STRICT, Count, QuregId, Seconds
from ketserve.schema.outputs import (
    OutputRequest,
)
from ketserve.schema.states import StateRequest

_EXAMPLES = ConfigDict(
    json_schema_extra={
        "examples": [
            {
                "circuit": {"num_qubits": 2, "ops": [{"op": "h", "qubits": [0]}, {"op": "cx", "qubits": [0, 1]}]},
                "outputs": {
                    "p": {"type": "probabilities"},
                    "energy": {"type": "expectation", "observable": [{"coeff": 0.5, "pauli": "Z0 Z1"}]},
                },
            },
            {
                "circuit": {"qasm": 'OPENQASM 2.0; include "qelib1.inc"; qreg q[2]; creg c[2]; h q; measure q -> c;'},
                "outputs": {"counts": {"type": "counts", "shots": 1000}},
                "seed": 7,
            },
        ]
    }
)


@with_config(STRICT | _EXAMPLES)
class JobRequest(TypedDict):
    """A circuit to run, and what to report about its final state."""

    circuit: NotRequired[CircuitRequest]
    """The circuit to run. Only a job on a qureg may leave it out."""
    outputs: NotRequired[dict[str, OutputRequest]]
    """What to report, under names of your choice. Default: `counts`, with 1024 shots; on a qureg, nothing."""
    precision: NotRequired[Precision]
    """The precision of the amplitudes. Sums are accumulated in double either way. Default: `double`."""
    seed: NotRequired[Annotated[int, Field(ge=0, lt=1 << 63)] | None]
    """Makes the shots repeatable. Default: one is drawn, and reported with the job."""
    name: NotRequired[Annotated[str, Field(max_length=256)] | None]
    """A label of your own for the job."""
    timeout_s: NotRequired[Seconds | None]
    """Seconds of running time after which the job fails. Time in the queue does not count."""
    method: NotRequired[Literal["auto", Method]]
    """How to hold the state. `auto` decides from the request alone. Default: `auto`."""
    initial_state: NotRequired[StateRequest]
    """The state to start from. Default: every qubit 0, or the qureg's state."""
    qureg: NotRequired[QuregId | None]
    """A persistent register to run on. Its precision and kind are the job's."""
    if_version: NotRequired[Annotated[int, Field(ge=0, lt=1 << 53)] | None]
    """The job fails unless the qureg has this version when its turn comes."""
    trajectories: NotRequired[Count]
    """1 lets noise act on a state-vector qureg, as one random run. No other use is supported."""


_QUREG_EXAMPLES = ConfigDict(
    json_schema_extra={
        "examples": [{"num_qubits": 20}, {"num_qubits": 2, "kind": "density_matrix", "initial_state": {"type": "plus"}}]
    }
)


@with_config(STRICT | _QUREG_EXAMPLES)
class QuregRequest(TypedDict, total=False):
    """A register to keep in a worker's memory. A copy takes its source's qubits, kind and precision by default."""

    num_qubits: Count
    """How many qubits it has. Required, except for a copy."""
    kind: Method
    """How it holds its state. Default: `statevector`."""
    precision: Precision
    """The precision of its entries. Default: `double`."""
    initial_state: StateRequest
    """The state to start from. Default: every qubit 0."""
    ttl_s: Seconds | None
    """Seconds without a job after which it is freed. Default: the service's own."""
    near: QuregId | None
    """A qureg to share a worker with, so that one job can use both. A copy goes beside its source."""
