"""What an operator can set. The command line imports this to build its help, so it loads no web library."""

import ipaddress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from ketserve.limits import Limits

MAX_WAIT_S = 60
_DAY_S = 86_400


@dataclass(frozen=True)
class ServiceLimits(Limits):
    max_timeout_s: int = _DAY_S
    """The longest running time, which is also the default `timeout_s`."""
    max_queue_s: int = _DAY_S
    max_pending_jobs: int = 100_000
    """Jobs of one key that are queued or running."""
    max_stored_bytes: int = 16 << 30
    """One key's jobs, results and journals in Redis. A pending job counts its request and its estimated results."""
    max_qureg_bytes: int = 512 << 30
    """The memory of one key's quregs, on all workers together."""
    max_batch_description_bytes: int = 32 << 20
    """What the answer to a batch says about its jobs beside their results: names, registers and warnings."""
    retention_s: int = _DAY_S
    default_ttl_s: int = _DAY_S
    """How long an unused qureg is kept, unless it has a `ttl_s` of its own."""
    max_ttl_s: int = 30 * _DAY_S
    max_check_bytes: int = 6 << 30
    """The memory of the process that checks a request. Like `max_check_s`, it catches what no count foresees."""
    max_check_s: int = 120
    max_stall_s: int = 30
    """How long a request's headers may take, and how far its body may fall behind."""
    max_waiting_bodies: int = 2000
    """Requests of one key that are being read or checked, or are waiting for that."""

    @property
    def patience_s(self) -> int:
        """How long a body may wait for room, and an answer for its caller to read on."""
        return 10 * self.max_stall_s

    def describe(self) -> dict[str, int | float]:
        from ketserve.sizing import MAX_DENSITY_QUBITS, MAX_QUBITS  # It loads NumPy.

        fixed = {"max_qubits": MAX_QUBITS, "max_density_matrix_qubits": MAX_DENSITY_QUBITS, "max_wait_s": MAX_WAIT_S}
        return asdict(self) | fixed


@dataclass(frozen=True)
class ApiSettings:
    redis_url: str = field(repr=False)
    data_dir: Path
    api_keys: tuple[str, ...] = field(default=(), repr=False)
    limits: ServiceLimits = field(default_factory=ServiceLimits)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
