"""Decides what happens to GPU tests. The engine's tests also run where no web library is installed."""

from functools import cache

import pytest


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail the GPU tests if there is no GPU, not skip them")
    parser.addoption("--require-hosts", action="store_true", help="likewise for the tests that make network namespaces")


@cache
def has_gpu():
    from ketserve_kernels import cuda_device_count

    return cuda_device_count() > 0


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        if item.config.getoption("--require-gpu"):
            pytest.fail("--require-gpu was given, but no CUDA device works", pytrace=False)
        pytest.skip("no CUDA device")
