"""The `xdsl.universe` entry point, through which stock `xdsl-opt` finds our dialects and passes."""

from xdsl.universe import Universe

from tilemlir.dialects import DIALECT_FACTORIES, OWN_DIALECTS
from tilemlir.driver.registry import OWN_PASSES

UNIVERSE = Universe(all_dialects={name: DIALECT_FACTORIES[name] for name in OWN_DIALECTS}, all_passes=dict(OWN_PASSES))
