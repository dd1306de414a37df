"""Names that users may know from other simulators, which are refused as unsupported rather than as unknown."""

REQUEST_FIELDS = {
    "initial_state",
    "parameters",
    "sweep",
    "trajectories",
    "noise",
    "readout_error",
    "qureg",
    "if_version",
}
CIRCUIT_FIELDS = {"qsim"}
OP_FIELDS = {"when"}
OUTPUT_FIELDS = {"observables"}
METHODS = {"density_matrix"}
OPS = {
    *("reset", "collapse", "repeat", "record"),
    *("depolarize", "dephase", "bit_flip", "amplitude_damp", "phase_damp", "pauli_channel", "kraus"),
    *("matrix", "diagonal_operator", "set_amplitudes", "combine"),
}
OUTPUTS = {
    *("most_likely", "variance", "gradient", "density_matrix", "total_probability", "purity"),
    *("inner_product", "fidelity", "distance"),
}
