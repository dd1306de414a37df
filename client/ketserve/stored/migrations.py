"""Rewrites the documents of earlier releases in the next format."""

from ketserve.circuit import OpGroup
from ketserve.stored.circuits import pack_groups
from ketserve.stored.documents import Document, decode_array, encode_array


def from_format_1(job: Document) -> Document:
    """Format 1 held gates and final measurements on a state vector."""
    circuit, settings = job["circuit"], job["settings"]
    num_qubits, measured = circuit["num_qubits"], dict(circuit.pop("measured"))
    length = sum(group["positions"]["shape"][0] for group in circuit["groups"])
    steps = [["span", None, 0, length, (1 << num_qubits) - 1, False]]
    steps += (["measure", None, [qubit], [clbit], True] for clbit, qubit in measured.items())
    outputs = {name: _output_from_format_1(output, circuit, measured) for name, output in job["outputs"].items()}
    return {
        "circuit": circuit | {"steps": steps, "conditions": [], "noise_bits": None},
        "shape": [num_qubits, "statevector", settings.pop("precision")],
        "initial_state": None,
        "outputs": outputs,
        "recorded": [],
        "measures": bool(measured),
        "qureg": None,
        "if_version": None,
        "quregs_read": [],
        **settings,
    }


def from_format_2(job: Document) -> Document:
    """Format 2 had one point, exact outputs, perfect readout, and one observable in an output."""
    for output in job["outputs"].values():
        if "observable" in output:
            *strings, diagonals = output.pop("observable")
            observables = {"lengths": strings[0]["shape"], "strings": strings, "diagonals": [(0, diagonals)]}
            output |= {"observables": observables, "is_list": False}
    return job | {"points": None, "trajectories": None, "readout_error": None, "warnings": []}


def from_format_3(job: Document) -> Document:
    """Format 3 gave each group of ops its own arrays."""
    groups = []
    for stored in job["circuit"]["groups"]:
        name, inverse, fields = (stored.pop(key) for key in ("name", "inverse", "fields"))
        arrays = {column: array and decode_array(array) for column, array in stored.items()}
        groups.append(OpGroup(name, inverse, **arrays, fields=fields))
    packed = pack_groups(groups)
    packed["columns"] = {name: encode_array(column) for name, column in packed["columns"].items()}
    return job | {"circuit": job["circuit"] | packed}


def _output_from_format_1(output: Document, circuit: Document, measured: dict[int, int]) -> Document:
    if output["type"] == "expectation":
        observable = [output[key] for key in ("x_masks", "z_masks", "coefficients", "diagonals")]
        return {"type": "expectation", "observable": observable, "complex": output["complex"]}
    if output["type"] not in ("counts", "samples"):
        return output
    # Format 1 kept only the qubit behind each bit, or null for a clbit never written. Any clbits with those
    # sources read the same, and they are needed only where distinct qubits cannot stand for the bits.
    bits = sources = output["sources"]
    of_clbits = None in sources or len(set(sources)) < len(sources)
    if of_clbits:
        clbits: dict[int | None, list[int]] = {}
        for clbit in reversed(range(circuit["num_clbits"])):
            clbits.setdefault(measured.get(clbit), []).append(clbit)
        bits = [clbits[source].pop() for source in sources]
    return {"type": "shots", "kind": output["type"], "shots": output["shots"], "bits": bits, "of_clbits": of_clbits}
