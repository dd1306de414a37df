"""A slow simulator to test against. It needs only NumPy, and shares no code with the product."""

import numpy as np

PAULIS = {
    "I": np.eye(2, dtype=complex),
    "X": np.array([[0, 1], [1, 0]], complex),
    "Y": np.array([[0, -1j], [1j, 0]]),
    "Z": np.diag([1, -1]).astype(complex),
}
ALIASES = {"cnot": "cx", "toffoli": "ccx", "fredkin": "cswap"}


def word(letters):
    """The matrix of Pauli letters, the first on the least significant qubit."""
    matrix = np.eye(1)
    for letter in letters:
        matrix = np.kron(PAULIS[letter], matrix)
    return matrix


def _evolve(hamiltonian, time):
    energies, vectors = np.linalg.eigh(hamiltonian)
    return vectors * np.exp(-1j * time * energies) @ vectors.conj().T


def _about(letters):
    return lambda theta: _evolve(word(letters), theta / 2)


def _p(angle):
    return np.diag([1, np.exp(1j * angle)])


def _u(theta, phi, lam):
    return _p(phi) @ _about("Y")(theta) @ _p(lam)


def _multiplexed(num_controls, blocks):
    """Applies `blocks[value]` to the last qubits where the first ones hold that value."""
    size = len(next(iter(blocks.values())))
    selectors = np.eye(1 << num_controls)
    return sum(np.kron(blocks.get(value, np.eye(size)), np.diag(row)) for value, row in enumerate(selectors))


def _controlled(name, count=1):
    return lambda *params: _multiplexed(count, {(1 << count) - 1: GATES[name](*params)})


def _swap():
    return sum(word(letter * 2) for letter in "IXYZ") / 2


def _xx_yy(sign, theta, beta):
    turn = np.kron(np.eye(2), _p(-sign * beta))
    return turn @ _evolve(word("XX") + sign * word("YY"), theta / 4) @ turn.conj()


GATES = {
    "id": lambda: PAULIS["I"],
    "u0": lambda _: PAULIS["I"],
    "x": lambda: PAULIS["X"],
    "y": lambda: PAULIS["Y"],
    "z": lambda: PAULIS["Z"],
    "h": lambda: (PAULIS["X"] + PAULIS["Z"]) / np.sqrt(2),
    "s": lambda: _p(np.pi / 2),
    "sdg": lambda: _p(-np.pi / 2),
    "t": lambda: _p(np.pi / 4),
    "tdg": lambda: _p(-np.pi / 4),
    "sx": lambda: _evolve(PAULIS["X"] - PAULIS["I"], np.pi / 4),
    "sxdg": lambda: _evolve(PAULIS["X"] - PAULIS["I"], -np.pi / 4),
    **{f"r{letters}": _about(letters.upper()) for letters in ("x", "y", "z", "xx", "yy", "zz", "zx")},
    "r": lambda theta, phi: _evolve(np.cos(phi) * PAULIS["X"] + np.sin(phi) * PAULIS["Y"], theta / 2),
    "p": _p,
    "u1": _p,
    "u2": lambda phi, lam: _u(np.pi / 2, phi, lam),
    "u": _u,
    "u3": _u,
    **{f"c{name}": _controlled(name) for name in ("x", "y", "z", "h", "s", "sdg", "sx", "p", "u1", "u3", "swap")},
    **{f"c{name}": _controlled(name) for name in ("rx", "ry", "rz")},
    "cu": lambda theta, phi, lam, gamma: _multiplexed(1, {1: np.exp(1j * gamma) * _u(theta, phi, lam)}),
    "swap": _swap,
    "sqrt_swap": lambda: _evolve(_swap() - np.eye(4), np.pi / 4),
    "iswap": lambda: _xx_yy(1, -np.pi, 0),
    "dcx": lambda: _swap() @ GATES["cx"]() @ _swap() @ GATES["cx"](),
    "ecr": lambda: (word("XI") - word("YX")) / np.sqrt(2),
    "xx_plus_yy": lambda theta, beta: _xx_yy(1, theta, beta),
    "xx_minus_yy": lambda theta, beta: _xx_yy(-1, theta, beta),
    "fsim": lambda theta, phi: _xx_yy(1, 2 * theta, 0) @ GATES["cp"](-phi),
    "ccx": _controlled("x", 2),
    "ccz": _controlled("z", 2),
    "c3x": _controlled("x", 3),
    "c4x": _controlled("x", 4),
    "c3sqrtx": _controlled("sx", 3),
    "rccx": lambda: _multiplexed(2, {1: PAULIS["Z"], 3: PAULIS["Y"]}),
    "rc3x": lambda: _multiplexed(3, {3: 1j * PAULIS["Z"], 7: 1j * PAULIS["Y"]}),
    "global_phase": lambda angle: np.array([[np.exp(1j * angle)]]),
}


def _complex(written):
    return complex(*written) if isinstance(written, list) else complex(written)


def as_complex_array(written):
    return np.array([_complex(entry) for entry in written])


def _matrix(op, name):
    params = op.get("params", [])
    if name == "unitary":
        return np.array([as_complex_array(row) for row in op["matrix"]])
    if name == "compact_unitary":
        alpha, beta = _complex(op["alpha"]), _complex(op["beta"])
        return np.array([[alpha, -beta.conjugate()], [beta, alpha.conjugate()]])
    if name == "rotate":
        axis = np.array(op["axis"]) / np.linalg.norm(op["axis"])
        return _evolve(sum(part * PAULIS[letter] for part, letter in zip(axis, "XYZ", strict=True)), params[0] / 2)
    return GATES[name](*params)


def _transform(tensor, qubits, function):
    """Applies a function to the state as a table with one row for each value of the qubits."""
    axes, front = [tensor.ndim - 1 - qubit for qubit in reversed(qubits)], range(len(qubits))
    moved = np.moveaxis(tensor, axes, front)
    return np.moveaxis(function(moved.reshape(1 << len(qubits), -1)).reshape(moved.shape), front, axes)


def _multiply(tensor, qubits, matrix):
    return _transform(tensor, qubits, lambda table: matrix @ table)


def _apply_pauli(tensor, pauli):
    for factor in pauli.upper().split():
        if factor[0] != "I":
            tensor = _multiply(tensor, [int(factor[1:])], PAULIS[factor[0]])
    return tensor


def _product_formula(terms, order, time):
    """Pairs of a Pauli string P and a time t, each standing for e^(-iPt)."""
    if order == 1:
        return [(term["pauli"], _complex(term.get("coeff", 1)).real * time) for term in terms]
    if order == 2:
        half = _product_formula(terms, 1, time / 2)
        return half + half[::-1]
    share = 1 / (4 - 4 ** (1 / (order - 1)))
    outer = 2 * _product_formula(terms, order - 2, share * time)
    return outer + _product_formula(terms, order - 2, (1 - 4 * share) * time) + outer


def _apply_exponentials(tensor, exponentials, inverse):
    if inverse:
        exponentials = [(pauli, -time) for pauli, time in reversed(exponentials)]
    for pauli, time in exponentials:
        tensor = np.cos(time) * tensor - 1j * np.sin(time) * _apply_pauli(tensor, pauli)
    return tensor


def _apply_pow_mod(tensor, op):
    width = len(op["inputs"])
    powers = np.array([pow(op["base"], exponent, op["modulus"]) for exponent in range(1 << width)])
    rows = np.arange(1 << width + len(op["outputs"]))
    return _transform(
        tensor, op["inputs"] + op["outputs"], lambda table: table[rows ^ powers[rows % len(powers)] << width]
    )


def _apply(tensor, op, name):
    qubits, inverse = op.get("qubits", []), op.get("inverse", False)
    if name == "pauli_rotation":
        return _apply_exponentials(tensor, [(op["pauli"], op["params"][0] / 2)], inverse)
    if name == "trotter":
        steps = op.get("steps", 1)
        step = _product_formula(op["observable"], op.get("order", 1), op["params"][0] / steps)
        return _apply_exponentials(tensor, step * steps, inverse)
    if name == "pow_mod":
        return _apply_pow_mod(tensor, op)
    if name == "qft":
        fourier = np.fft.fft if inverse else np.fft.ifft
        return _transform(tensor, qubits, lambda table: fourier(table, axis=0, norm="ortho"))
    if name == "diagonal":
        values = as_complex_array(op["values"])[:, None]
        return _transform(tensor, qubits, lambda table: (values.conj() if inverse else values) * table)
    matrix = _matrix(op, name)
    return _multiply(tensor, qubits, matrix.conj().T if inverse else matrix)


def simulate(num_qubits, ops, initial_state=None):
    """The state after JSON ops with numeric parameters. Barriers and final measurements leave it as it is."""
    state = np.eye(1, 1 << num_qubits, dtype=complex) if initial_state is None else np.array(initial_state, complex)
    tensor = state.reshape((2,) * num_qubits)
    for op in ops:
        name = op["op"].lower()
        if name in ("barrier", "measure"):
            continue
        controls = op.get("controls", [])
        where = [slice(None)] * num_qubits
        for control, value in zip(controls, op.get("control_values", [1] * len(controls)), strict=True):
            where[num_qubits - 1 - control] = slice(value, value + 1)
        tensor[tuple(where)] = _apply(tensor[tuple(where)], op, ALIASES.get(name, name))
    return tensor.ravel()


def image(state, terms):
    """An observable in JSON form, times a state."""
    tensor = state.reshape((2,) * (state.size.bit_length() - 1))
    total = np.zeros_like(tensor)
    for term in terms:
        if "pauli" in term:
            part = _apply_pauli(tensor, term["pauli"])
        elif "matrix" in term:
            part = _apply(tensor, term, "unitary")
        else:
            part = _apply(tensor, {"qubits": term["qubits"], "values": term["diagonal"]}, "diagonal")
        total = total + _complex(term.get("coeff", 1)) * part
    return total.reshape(state.shape)


def expectation(state, terms):
    return np.vdot(state, image(state, terms))
