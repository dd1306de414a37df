"""Ketserve: quantum circuit simulation as a service."""

from importlib.metadata import version

from ketserve.errors import InvalidRequest, KetserveError

__version__ = version("ketserve")
__all__ = ["InvalidRequest", "KetserveError", "__version__"]
