"""A pytest plugin that prints each failure at once, so that a run which is stopped has shown them.

Pytest itself prints them at the end, which it never reaches if a test hangs on the GPU.
"""

import pytest


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    if report.failed:
        print(f"\nFAILED {report.nodeid}\n{report.longreprtext}\n", flush=True)
