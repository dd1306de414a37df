"""The forms in which jobs and journals are stored. Later releases must open them, so a change needs a new version."""

from ketserve.stored.jobs import decode_job, encode_job
from ketserve.stored.states import decode_changes, encode_changes

__all__ = ["decode_changes", "decode_job", "encode_changes", "encode_job"]
