"""How long an op takes. The scheduler asks with the chip's own figures, and the report with those that it is given."""

from pkgutil import resolve_name

from tilemlir.analysis.costs.timing import Timings
from tilemlir.targets.description import Target


def timings_of(target: Target) -> Timings | None:
    return resolve_name(target.timings)(target) if target.timings else None
