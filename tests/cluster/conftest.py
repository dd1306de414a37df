import pytest

from tests.cluster.lab import running_lab
from tests.cluster.network import why_no_hosts


@pytest.fixture(scope="package")
def shared_lab(request, tmp_path_factory):
    if reason := why_no_hosts():
        if request.config.getoption("--require-hosts"):
            pytest.fail(f"--require-hosts was given, but {reason}", pytrace=False)
        pytest.skip(reason)
    with running_lab(tmp_path_factory.mktemp("lab")) as lab:
        yield lab


@pytest.fixture
def lab(shared_lab):
    """Redis, two APIs, the workers `small` and `large`, and no job or qureg."""
    shared_lab.have_workers("small", "large")
    yield shared_lab
    shared_lab.clear()
