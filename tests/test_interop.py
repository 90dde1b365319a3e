"""What `tilemlir.interop` does with no other toolchain at hand, and the dialect reference."""

import runpy
import sys
from pathlib import Path

import pytest
from xdsl.context import Context
from xdsl.parser import Parser

from tests.support.end_to_end import kernel_path
from tilemlir import interop
from tilemlir.dialects import OWN_DIALECTS, load_dialect
from tilemlir.dialects.irdl import export_irdl
from tilemlir.driver.loading import load_module


def test_registering_twice_does_no_harm():
    context, path = Context(), kernel_path("add")
    interop.register_dialects(context)
    interop.register_dialects(context)
    assert Parser(context, path.read_text()).parse_module().is_structurally_equivalent(load_module(path))


def test_to_mlir_says_where_the_bindings_come_from(monkeypatch):
    monkeypatch.setitem(sys.modules, "mlir.ir", None)
    with pytest.raises(ImportError, match="conda-forge"):
        interop.to_mlir(kernel_path("add"))


def test_to_mlir_refuses_an_xdsl_context():
    with pytest.raises(TypeError, match=r"expected an mlir\.ir\.Context"):
        interop.to_mlir(kernel_path("add"), Context())


def test_irdl_can_describe_every_op():
    ops = [op for name in OWN_DIALECTS for op in load_dialect(name).operations]
    assert export_irdl().count("irdl.operation ") == len(ops)


def test_the_dialect_reference_is_current():
    tool = runpy.run_path(str(Path(__file__).parents[1] / "tools" / "dialect-reference.py"))
    is_current = tool["PAGE"].read_text() == tool["render"]()
    assert is_current, "docs/dialects.md is out of date: run `make dialect-docs`"
