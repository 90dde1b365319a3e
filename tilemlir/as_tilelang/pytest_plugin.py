"""`pytest --tilemlir-target=sm_90a`. Every run of pytest loads this file, so it imports nothing until it is asked."""

from __future__ import annotations

import pytest

from tilemlir.as_tilelang import SIMULATION_WARNING, activate


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--tilemlir-target",
        metavar="CHIP",
        help="make `import tilelang` give tilemlir for this chip, such as sm_90a; with no GPU, simulate every launch",
    )


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """This early, since a conftest.py may import tilelang."""
    if target := early_config.known_args_namespace.tilemlir_target:
        from tilemlir.diagnostics import CompileError

        try:
            activate(target)
        except CompileError as error:
            raise pytest.UsageError(f"--tilemlir-target: {error.message}") from None


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("tilemlir_target"):
        config.addinivalue_line("filterwarnings", f"ignore:{SIMULATION_WARNING}")
        config.addinivalue_line("filterwarnings", "ignore::tilemlir.UnwrittenWarning")


def pytest_report_header(config: pytest.Config) -> list[str]:
    target = config.getoption("tilemlir_target")
    return [f"tilelang: tilemlir for {target}"] if target else []
