"""The shapes of requests. The OpenAPI page is generated from these types."""

from ketserve.schema.circuits import (
    CircuitRequest,
    ConditionRequest,
    NoiseRuleRequest,
    OpRequest,
    SummandRequest,
    TermRequest,
)
from ketserve.schema.outputs import (
    DEFAULT_SHOTS,
    AnyOutput,
    DistanceRequest,
    GradientRequest,
    ObservingRequest,
    OutputRequest,
    OverlapRequest,
    ShotsRequest,
)
from ketserve.schema.requests import BatchRequest, JobRequest, QuregRequest
from ketserve.schema.states import AnyState, StateRequest

__all__ = [
    "DEFAULT_SHOTS",
    "AnyOutput",
    "AnyState",
    "BatchRequest",
    "CircuitRequest",
    "ConditionRequest",
    "DistanceRequest",
    "GradientRequest",
    "JobRequest",
    "NoiseRuleRequest",
    "ObservingRequest",
    "OpRequest",
    "OutputRequest",
    "OverlapRequest",
    "QuregRequest",
    "ShotsRequest",
    "StateRequest",
    "SummandRequest",
    "TermRequest",
]
