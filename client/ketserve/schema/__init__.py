"""The shapes of requests. The OpenAPI page is generated from these types."""

from ketserve.schema.circuits import CircuitRequest, ConditionRequest, OpRequest, SummandRequest, TermRequest
from ketserve.schema.outputs import (
    DEFAULT_SHOTS,
    AnyOutput,
    DistanceRequest,
    OutputRequest,
    OverlapRequest,
    ShotsRequest,
)
from ketserve.schema.requests import JobRequest, QuregRequest
from ketserve.schema.states import AnyState, StateRequest

__all__ = [
    "DEFAULT_SHOTS",
    "AnyOutput",
    "AnyState",
    "CircuitRequest",
    "ConditionRequest",
    "DistanceRequest",
    "JobRequest",
    "OpRequest",
    "OutputRequest",
    "OverlapRequest",
    "QuregRequest",
    "ShotsRequest",
    "StateRequest",
    "SummandRequest",
    "TermRequest",
]
