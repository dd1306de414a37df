"""How large a request may be. The defaults lie above real use."""

from dataclasses import dataclass

LONG_TEXT = 1 << 20
"""A longer one has its ops counted before it is read. A shorter one is quick to read, which finds the exact place."""


@dataclass(frozen=True)
class Limits:
    max_body_bytes: int = 128 << 20
    max_ops: int = 4_000_000
    """Counted after QASM gate definitions, `repeat`, `trotter`, `qft` and the other composite ops are expanded."""
    max_expansion_steps: int = 20_000_000
    """Calls made and expression terms evaluated in expanding QASM gate definitions, which may yield no op at all.

    Each distinct `if` adds the clbits of its register, and each distinct op the noise rules that name it.
    """
    max_nesting: int = 64
    """Depth of an expression, of `repeat`, and of gate definitions that call one another."""
    max_expression_terms: int = 10_000
    max_list_length: int = 4096
    """Registers in a QASM program, and parameters or operands in one of its statements."""
    max_clbits: int = 4096
    max_table_entries: int = 1 << 23
    """Complex numbers in a job's diagonals and in its matrices on three or more qubits. The device holds them all."""
    max_terms: int = 1 << 20
    """Terms in all of a job's observables. A matrix on k qubits counts as 4^k."""
    max_sweep_points: int = 10_000_000
    max_sweep_values: int = 1 << 25
    """Numbers in all the lists of a sweep."""
    max_formula_steps: int = 500_000_000
    """Operations in the expressions over parameters, each at every point of the axes that its expression reads."""
    max_noise_rules: int = 100_000
    """A rule counts once for each op that it names."""
    max_trajectories: int = 10_000_000
    max_batch_jobs: int = 10_000
    max_batch_bytes: int = 256 << 20
    """The JSON that the jobs of a batch take from its defaults, counted again for each job."""
    max_outputs: int = 1024
    max_named_quregs: int = 64
    """Different quregs in one request."""
    max_shots: int = 10_000_000
    max_shot_bytes: int = 1 << 30
    """The shots of one output, over all its records. They are held before they are counted."""
    max_result_bytes: int = 512 << 20
    """Arrays and their JSON form together, as estimated at submission."""
    max_json_marks: int = 52_000_000
    """Commas, and opening brackets and braces, in a JSON body. They bound what parsing would build."""
