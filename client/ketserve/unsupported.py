"""Names that users may know from other simulators, which are refused as unsupported rather than as unknown."""

REQUEST_FIELDS = {"parameters", "sweep", "noise", "readout_error"}
OUTPUT_FIELDS = {"observables"}
OUTPUTS = {"gradient"}
