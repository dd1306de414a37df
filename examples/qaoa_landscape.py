"""Maps the mean cut of depth-1 QAOA on the Petersen graph, over a grid of both angles, in one job."""

import numpy as np
from connection import Json, connect, read_arguments, run
from plotting import plot

VERTICES = range(10)
EDGES = [edge for k in range(5) for edge in ([k, (k + 1) % 5], [k, k + 5], [k + 5, (k + 2) % 5 + 5])]
CUT = [{"coeff": len(EDGES) / 2, "pauli": ""}, *({"coeff": -0.5, "pauli": f"Z{u} Z{v}"} for u, v in EDGES)]
GAMMAS, BETAS = np.linspace(0, np.pi, 81), np.linspace(0, np.pi / 2, 41)

ops: list[Json] = [
    *({"op": "h", "qubits": [vertex]} for vertex in VERTICES),
    *({"op": "rzz", "qubits": edge, "params": ["-gamma"]} for edge in EDGES),
    *({"op": "rx", "qubits": [vertex], "params": ["2*beta"]} for vertex in VERTICES),
]

arguments = read_arguments(can_plot=True)
with connect(arguments.url) as service:
    # A list of objects is a grid. The first is the outer axis of each value.
    grid = [{"gamma": GAMMAS.tolist()}, {"beta": BETAS.tolist()}]
    outputs = {"cut": {"type": "expectation", "observable": CUT}}
    cuts = np.array(run(service, circuit={"num_qubits": len(VERTICES), "ops": ops}, sweep=grid, outputs=outputs)["cut"])

print("gamma \\ beta", *(f"{beta:9.6f}" for beta in BETAS[::8]))
for gamma, cuts_at_gamma in zip(GAMMAS[::10], cuts[::10], strict=True):
    print(f"{gamma:12.6f}", *(f"{cut:9.6f}" for cut in cuts_at_gamma[::8]))
# The landscape's right half mirrors its left.
row, column = np.unravel_index(cuts[: len(GAMMAS) // 2].argmax(), cuts.shape)
gamma, beta = GAMMAS[row], BETAS[column]
print(f"The best of {cuts.size} points cuts {cuts[row, column]:.4f} edges, at gamma {gamma:.4f} and beta {beta:.4f}")

if arguments.plot:
    with plot(arguments.plot, "Depth-1 QAOA on the Petersen graph", "γ", "β") as axes:
        mesh = axes.contourf(GAMMAS, BETAS, cuts.T, levels=np.linspace(4.5, 10.5, 16), cmap="RdBu_r")
        axes.figure.colorbar(mesh, label=f"Mean cut, of {len(EDGES)} edges")
        axes.plot(gamma, beta, "w*", markersize=12)
