"""Factors 21 by Shor's algorithm, which finds the period of 2^a mod 21."""

import math
from fractions import Fraction

from connection import connect, run

NUMBER, BASE = 21, 2
WIDTH = NUMBER.bit_length()
# With twice the number's bits, a reading near a peak determines the peak's fraction.
EXPONENT, POWER = list(range(2 * WIDTH)), list(range(2 * WIDTH, 3 * WIDTH))

ops = [
    *({"op": "h", "qubits": [qubit]} for qubit in EXPONENT),
    {"op": "pow_mod", "base": BASE, "modulus": NUMBER, "inputs": EXPONENT, "outputs": POWER},
    {"op": "qft", "qubits": EXPONENT, "inverse": True},
]
with connect() as service:
    readings = run(
        service,
        circuit={"num_qubits": 3 * WIDTH, "ops": ops},
        outputs={"readings": {"type": "counts", "qubits": EXPONENT, "shots": 1000}},
    )["readings"]

periods = []
for bits in sorted(sorted(readings, key=readings.get)[-6:]):
    # This takes the best approximation from the continued fraction.
    fraction = Fraction(int(bits, 2), 2 ** len(EXPONENT)).limit_denominator(NUMBER)
    print(f"{readings[bits]:4} shots read {int(bits, 2):4}/{2 ** len(EXPONENT)}, which is near {fraction}")
    if pow(BASE, fraction.denominator, NUMBER) == 1:
        periods.append(fraction.denominator)

period = min(periods)
root_of_one = pow(BASE, period // 2, NUMBER)
small, large = sorted(math.gcd(root_of_one + offset, NUMBER) for offset in (-1, 1))
print(f"The period is {period}, so {NUMBER} = {small} x {large}")
