"""The shape of the requests for a job, a batch and a qureg."""

from typing import Annotated, Literal, NotRequired

from pydantic import ConfigDict, Field, with_config
from typing_extensions import TypedDict  # pydantic cannot read the standard one before Python 3.12.

from ketserve.operators import Method, Precision
from ketserve.schema.circuits import CircuitRequest, NoiseRuleRequest
from ketserve.schema.fields import STRICT, Count, Items, QuregId, Seconds, SomeItems, one_error
from ketserve.schema.outputs import OutputRequest
from ketserve.schema.states import StateRequest

_Axis = dict[str, SomeItems[float]]
_Pair = Annotated[Items[float], Field(min_length=2, max_length=2)]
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
            {
                "circuit": {"num_qubits": 1, "ops": [{"op": "ry", "qubits": [0], "params": ["2*theta"]}]},
                "sweep": {"theta": [0, 0.5, 1]},
                "outputs": {"slope": {"type": "gradient", "observable": [{"pauli": "Z0"}]}},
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
    """How many runs to average where an exact answer would cost more. On a qureg, 1 allows noise as one random run."""
    parameters: NotRequired[Annotated[dict[str, float], Field(examples=[{"theta": 0.3, "θ[0]": 1.2}])]]
    """Values for the names in the ops' `params`. A name is an identifier with an optional `[integer]`."""
    sweep: NotRequired[Annotated[_Axis | SomeItems[_Axis], Field(examples=[{"theta": [0, 0.5, 1]}])]]
    """Lists of values of one length, which advance together; or for a grid, one such object for each axis."""
    noise: NotRequired[Items[NoiseRuleRequest]]
    """Rules that put channels before or after the ops that they name."""
    readout_error: NotRequired[
        Annotated[_Pair | SomeItems[_Pair], one_error("Input should be a pair of probabilities, or a list of pairs")]
    ]
    """[P(read 1 given 0), P(read 0 given 1)], or one such pair for each qubit. It flips the bits that are recorded."""


_BATCH_EXAMPLES = ConfigDict(
    json_schema_extra={
        "examples": [
            {
                "defaults": {"outputs": {"p": {"type": "probabilities"}}},
                "jobs": [{"circuit": {"num_qubits": 1, "ops": [{"op": name, "qubits": [0]}]}} for name in "xh"],
            }
        ]
    }
)


@with_config(STRICT | _BATCH_EXAMPLES)
class BatchRequest(TypedDict):
    """Several jobs, of which all or none are accepted."""

    defaults: NotRequired[JobRequest]
    """Fields for the jobs that lack them. A `seed` here gives each job a different seed of its own."""
    jobs: SomeItems[JobRequest]
    """The jobs. A field replaces the whole default of that name."""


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
