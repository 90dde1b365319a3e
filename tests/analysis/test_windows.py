"""Two windows that are proved disjoint share no element, by enumeration."""

import itertools
import random
from collections import Counter
from dataclasses import dataclass

from xdsl.dialects import scf

from tilemlir.analysis.ranges import Ranges
from tilemlir.analysis.structure import launches
from tilemlir.analysis.windows import Windows
from tilemlir.dialects.tile import CopyOp
from tilemlir.driver.loading import load_module

OUTER, INNER, ARGUMENTS = range(0, 8, 2), range(3), range(-3, 4)


@dataclass
class Window:
    """`length` elements from `outer * k + inner * j + argument * n + start`, in a loop over `j` of its own."""

    outer: int
    inner: int
    argument: int
    start: int
    length: int

    def elements(self, k, n):
        starts = (self.outer * k + self.inner * j + self.argument * n + self.start for j in INNER)
        return {start + at for start in starts for at in range(self.length)}

    def text(self):
        tile = f"!tile.buf<{self.length}xf32, shared>"
        return f"""scf.for %j = %c0 to %c3 step %c1 {{
            %outer = arith.constant {self.outer} : index
            %inner = arith.constant {-self.inner} : index
            %argument = arith.constant {self.argument} : index
            %start = arith.constant {self.start} : index
            %a = arith.muli %k, %outer : index
            %b = arith.muli %inner, %j : index
            %c = arith.muli %n, %argument : index
            %d = arith.subi %a, %b : index
            %e = arith.addi %c, %start : index
            %at = arith.addi %d, %e : index
            %t = tile.alloc : {tile}
            tile.copy %X[%at] to %t : memref<?xf32>, {tile}
        }}"""


def test_random_windows():
    rng = random.Random(0)
    windows = [
        Window(
            rng.choice((0, 2, 4, 4, -4)),
            rng.choice((0, 0, 1, -1)),
            rng.choice((0, 1, 1)),
            rng.randint(-4, 4),
            rng.randint(1, 6),
        )
        for _ in range(60)
    ]
    constants = "\n".join(f"%c{number} = arith.constant {number} : index" for number in (0, 1, 2, 3, 8))
    (launch,) = launches(
        load_module(f"""func.func @f(%X: memref<?xf32>, %n: index) {{
            {constants}
            tile.launch (%block) in (%c1) {{
              scf.for %k = %c0 to %c8 step %c2 {{ {" ".join(window.text() for window in windows)} }}
            }}
            return
        }}""")
    )
    loop, prover = next(op for op in launch.walk() if isinstance(op, scf.ForOp)), Windows(Ranges(launch))
    copies = [op for op in launch.walk() if isinstance(op, CopyOp)]
    proofs = Counter()
    for (one, first), (other, second) in itertools.product(zip(windows, copies, strict=True), repeat=2):
        claims = {
            "within": (prover.disjoint_within(loop.body.block, first, second), [(k, k) for k in OUTER]),
            "across": (prover.disjoint_across_trips(loop, first, second), itertools.permutations(OUTER, 2)),
        }
        for kind, (disjoint, trips) in claims.items():
            proofs[kind] += disjoint
            for (k, other_k), n in itertools.product(trips, ARGUMENTS) if disjoint else ():
                assert not one.elements(k, n) & other.elements(other_k, n), (kind, one, other)
    assert min(proofs.values()) > 100
