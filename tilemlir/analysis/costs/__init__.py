"""How long an op takes. The scheduler asks with the chip's own figures, and the report with those that it is given."""

from tilemlir.analysis.costs.timing import Timings
from tilemlir.targets.description import Target


def timings_of(target: Target) -> Timings | None:
    """None for a chip whose instructions are chosen only after scheduling."""
    if target.family != "ascend":
        return None
    from tilemlir.analysis.costs.ascend.statements import AscendTimings  # only it needs the ascend dialect

    return AscendTimings(target)
