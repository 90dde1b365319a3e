"""Nothing passes between passes but the IR: a pipeline that is resumed from any pass's printed output ends the same."""

import pytest

from tests.support.samples import EXAMPLES
from tilemlir.dialects import make_context
from tilemlir.driver.loading import load_module
from tilemlir.driver.passes import run_passes, verify_after
from tilemlir.driver.pipelines import standard_pipeline
from tilemlir.ir.parsing import parse_module
from tilemlir.ir.printing import print_module


def without_names(module):
    """Printing numbers the values that share a name, and those numbers then stay."""
    for op in module.walk():
        for value in (*op.results, *(argument for region in op.regions for b in region.blocks for argument in b.args)):
            value.name_hint = None
    return print_module(module, True)


# tests/examples has the attention.
@pytest.mark.parametrize(("sample", "target"), [("gemm_split_k", "sm_80"), ("gemm_relu", "dav-2201")])
def test_printing_between_passes_changes_nothing(sample, target):
    path, passes = EXAMPLES / "kernels" / f"{sample}.mlir", standard_pipeline(target)
    straight, resumed = load_module(path), load_module(path)
    run_passes(make_context(), straight, passes)
    for instance in passes:
        run_passes(make_context(), resumed, [instance], after=verify_after)
        resumed = parse_module(print_module(resumed), f"after {instance.name}")
    assert without_names(resumed) == without_names(straight)
