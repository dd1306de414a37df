"""Finds the measurements that nothing later depends on, without unrolling loops."""

from collections.abc import Sequence

from ketserve.program import Collapse, Condition, Measure, Record, Reset
from ketserve.steps import Repeat, Span, Step
from ketserve.values import mask_of

_EVERY_QUBIT = -1


def mark_final(steps: Sequence[Step]) -> list[Step]:
    """Sets `is_final` on measurements. A loop whose last turns differ from the others in this is split.

    Noise that rules put after a measurement is left out where it would do nothing but make that one mid-circuit.
    """
    return _Future().mark(steps, is_guarded=False)


class _Future:
    """What the rest of the circuit does, while going through it backwards."""

    def __init__(self) -> None:
        self._touched_mask = 0
        self._spared_mask = 0
        """Qubits whose final measurement lost its noise. It reads what earlier noise does."""
        self._clbits_read: set[int] = set()
        self._conditions: set[Condition] = set()
        self._finals_found = 0

    def mark(self, steps: Sequence[Step], is_guarded: bool) -> list[Step]:
        marked: list[Step] = []
        trailing_noise = None
        for step in reversed(steps):
            when = step.when
            if isinstance(step, Span):
                if step.follows_measure and not step.touched_mask & self._spared_mask:
                    trailing_noise = step
                    continue
                self._touched_mask |= step.touched_mask
            elif isinstance(step, Measure):
                step = self._measure(step, is_guarded or when is not None)
                if trailing_noise and step.is_final:
                    self._spared_mask |= trailing_noise.touched_mask
                elif trailing_noise:
                    marked.append(trailing_noise)
                trailing_noise = None
            elif isinstance(step, Repeat):
                step = self._repeat(step, is_guarded or when is not None)
            elif isinstance(step, Reset | Collapse):
                self._touched_mask |= mask_of(step.qubits)
            elif not isinstance(step, Record):
                self._touched_mask = _EVERY_QUBIT
            if when is not None and when not in self._conditions:
                self._conditions.add(when)
                self._clbits_read.update(when.clbits)
            marked.append(step)
        return marked[::-1]

    def _measure(self, step: Measure, is_guarded: bool) -> Measure:
        mask = mask_of(step.qubits)
        is_final = not mask & self._touched_mask and self._clbits_read.isdisjoint(step.clbits)
        if is_guarded:
            # Where the condition fails, the earlier values show through.
            self._clbits_read.update(step.clbits)
        if not is_final:
            self._touched_mask |= mask
            return step
        self._finals_found += 1
        return Measure(step.qubits, step.clbits, True, when=step.when)

    def _repeat(self, step: Repeat, is_guarded: bool) -> Repeat:
        """The future only grows, so after a few turns from the end, all earlier turns are alike."""
        if not step.times:
            return step
        parts: list[Repeat] = []
        remaining = step.times
        while remaining:
            extent, finals_found = self._extent(), self._finals_found
            body = self.mark(step.body, is_guarded)
            times = remaining if extent == self._extent() or finals_found == self._finals_found else 1
            parts.append(Repeat(times, body))
            remaining -= times
        return parts[0]._replace(when=step.when) if len(parts) == 1 else Repeat(1, parts[::-1], step.when)

    def _extent(self) -> tuple[int, int, int]:
        return self._touched_mask, self._spared_mask, len(self._clbits_read)
