"""Random ops, states and observables in JSON form. Needs only NumPy."""

import numpy as np

_NAMES_BY_SHAPE = {
    (0, 1): "global_phase",
    (1, 0): "id x y z h s sdg t tdg sx sxdg compact_unitary",
    (1, 1): "rx ry rz p u0 u1 rotate",
    (1, 2): "r u2",
    (1, 3): "u u3",
    (2, 0): "cx cy cz ch cs csdg csx swap iswap sqrt_swap dcx ecr",
    (2, 1): "cp crx cry crz cu1 rxx ryy rzz rzx",
    (2, 2): "xx_plus_yy xx_minus_yy fsim",
    (2, 3): "cu3",
    (2, 4): "cu",
    (3, 0): "ccx ccz cswap rccx",
    (4, 0): "c3x c3sqrtx rc3x",
    (5, 0): "c4x",
    (None, 0): "unitary diagonal qft pow_mod",
    (None, 1): "pauli_rotation trotter",
}
SHAPES = {name: shape for shape, names in _NAMES_BY_SHAPE.items() for name in names.split()}
"""For each op, how many qubits it acts on (None for any number) and how many parameters it takes."""
UNITARY_OPS = tuple(SHAPES)


def fewest_qubits(name):
    width = SHAPES[name][0]
    return width if width is not None else 2 if name == "pow_mod" else 1


def as_pairs(array):
    """Complex numbers as JSON writes them."""
    return np.stack([np.real(array), np.imag(array)], axis=-1).tolist()


def random_state(rng, num_qubits):
    state = rng.normal(size=(1 << num_qubits, 2)) @ [1, 1j]
    return state / np.linalg.norm(state)


def random_unitary(rng, width):
    return np.linalg.qr(rng.normal(size=(1 << width, 1 << width, 2)) @ [1, 1j])[0]


def random_pauli(rng, qubits):
    return " ".join(f"{rng.choice(list('XYZ'))}{qubit}" for qubit in qubits)


def _own_fields(rng, name, qubits):
    width = len(qubits)
    match name:
        case "unitary":
            return {"qubits": qubits, "matrix": as_pairs(random_unitary(rng, width))}
        case "diagonal":
            return {"qubits": qubits, "values": as_pairs(np.exp(2j * np.pi * rng.random(1 << width)))}
        case "compact_unitary":
            alpha, beta = as_pairs(random_state(rng, 1))
            return {"qubits": qubits, "alpha": alpha, "beta": beta}
        case "rotate":
            return {"qubits": qubits, "axis": rng.normal(size=3).tolist()}
        case "pauli_rotation":
            return {"pauli": random_pauli(rng, qubits)}
        case "trotter":
            supports = [rng.permutation(qubits)[: rng.integers(width + 1)] for _ in range(rng.integers(1, 4))]
            terms = [{"coeff": float(rng.normal()), "pauli": random_pauli(rng, support)} for support in supports]
            return {"observable": terms, "order": int(rng.choice([1, 1, 2, 2, 4])), "steps": int(rng.integers(1, 3))}
        case "pow_mod":
            split = int(rng.integers(1, width))
            modulus = int(rng.integers(2, 2 ** min(width - split, 32) + 1))
            base = int(rng.integers(2 * modulus))
            return {"base": base, "modulus": modulus, "inputs": qubits[:split], "outputs": qubits[split:]}
        case "global_phase":
            return {}
        case _:
            return {"qubits": qubits}


def random_op(rng, name, num_qubits, *, width=None, max_width=5, num_controls=None, inverse=None):
    """One op on random qubits. `width` and `max_width` apply to ops that act on any number of them."""
    fixed_width, num_params = SHAPES[name]
    if fixed_width is not None:
        width = fixed_width
    elif width is None:
        width = int(rng.integers(fewest_qubits(name), min(max_width, num_qubits) + 1))
    if num_controls is None:
        num_controls = min(int(rng.geometric(0.55)) - 1, num_qubits - width)
    if width + num_controls > num_qubits or num_controls < 0:
        raise ValueError(f"{name} does not fit on {num_qubits} qubits")
    qubits = rng.permutation(num_qubits).tolist()
    op = {"op": name, **_own_fields(rng, name, qubits[:width])}
    if num_params:
        op["params"] = rng.uniform(-2 * np.pi, 2 * np.pi, num_params).tolist()
    if num_controls:
        op["controls"] = qubits[width : width + num_controls]
        op["control_values"] = rng.integers(2, size=num_controls).tolist()
    if rng.random() < 0.3 if inverse is None else inverse:
        op["inverse"] = True
    return op


def random_ops(rng, num_qubits, count, names=None, **options):
    """Ops drawn from those of `names` that fit. The options are those of `random_op`."""
    fitting = [name for name in names or UNITARY_OPS if fewest_qubits(name) <= num_qubits]
    return [random_op(rng, fitting[rng.integers(len(fitting))], num_qubits, **options) for _ in range(count)]


CHANNELS = ("depolarize", "dephase", "bit_flip", "amplitude_damp", "phase_damp", "pauli_channel", "kraus")


def random_density_matrix(rng, num_qubits):
    factor = rng.normal(size=(1 << num_qubits, 3, 2)) @ [1, 1j]
    return factor @ factor.conj().T / np.linalg.norm(factor) ** 2


def random_qubits(rng, num_qubits, most):
    return rng.permutation(num_qubits)[: rng.integers(1, most + 1)].tolist()


def random_channel(rng, name, qubits):
    op = {"op": name, "qubits": qubits}
    if name == "kraus":
        size = 1 << len(qubits)
        isometry = random_unitary(rng, len(qubits) + int(rng.integers(3)))[:, :size]
        return op | {"matrices": as_pairs(isometry.reshape(-1, size, size))}
    return op | {"params": rng.dirichlet([1] * 4)[: 3 if name == "pauli_channel" else 1].tolist()}


def random_noisy_ops(rng, num_qubits, count, max_width=2):
    """Each gate is followed by a channel."""
    pairs = (
        (gate, random_channel(rng, str(rng.choice(CHANNELS)), random_qubits(rng, num_qubits, max_width)))
        for gate in random_ops(rng, num_qubits, count, max_width=3)
    )
    return [op for pair in pairs for op in pair]


def random_dynamic_ops(rng, num_qubits, num_clbits, count, kinds=("measure", "measure", "reset", "repeat")):
    """Gates among ops of `kinds`, some of each with a condition. No measurement is final."""
    ops = []
    for _ in range(count):
        ops += random_ops(rng, num_qubits, 2, ["u", "u", "cx", "fsim", "ccx", "pauli_rotation"], max_width=3)
        kind, qubits = str(rng.choice(kinds)), random_qubits(rng, num_qubits, min(2, num_clbits))
        if kind == "repeat":
            inner = random_dynamic_ops(rng, num_qubits, num_clbits, 1, ["measure"])
            ops.append({"op": kind, "count": int(rng.integers(3)), "ops": inner})
        elif kind == "measure":
            ops.append({"op": kind, "qubits": qubits, "clbits": rng.permutation(num_clbits)[: len(qubits)].tolist()})
        elif kind == "collapse":
            ops += [{"op": "u", "qubits": qubits[:1], "params": [1.0, 2.0, 3.0]}]
            ops += [{"op": kind, "qubits": qubits[:1], "outcomes": [int(rng.integers(2))]}]
        else:
            ops.append({"op": kind, "qubits": qubits} if kind == "reset" else random_channel(rng, kind, qubits))
    for op in ops:
        if rng.random() < 0.3:
            clbits = random_qubits(rng, num_clbits, 2)
            op["when"] = {"clbits": clbits, "equals": int(rng.integers(1 << len(clbits)))}
    return ops + [{"op": "ry", "qubits": [qubit], "params": [0.3]} for qubit in range(num_qubits)]


def random_observable(rng, num_qubits):
    """Hermitian, with every kind of term."""
    terms = [{"coeff": rng.normal(), "pauli": random_pauli(rng, random_qubits(rng, num_qubits, 4))} for _ in range(5)]
    dense, table = random_qubits(rng, num_qubits, 2), random_qubits(rng, num_qubits, 9)
    return [
        *terms,
        {"coeff": 0.7, "pauli": ""},
        {"qubits": dense, "matrix": as_pairs(random_density_matrix(rng, len(dense)))},
        {"qubits": table, "diagonal": rng.normal(size=1 << len(table)).tolist()},
        {"qubits": [0], "diagonal": [0.5, -2.0]},
    ]
