"""Runs Ascend C source on a CPU, and checks it against the vendor's rules. See docs/ascend-model.md.

The host's C++ compiler builds the text against the stand-in headers in include/. The program runs in a process of
its own, and sends each call to the NumPy model here, which holds all memory.

Where the manual is silent or contradicts itself, the model assumes this:

- f16 and bf16 overflow to infinity, and NaN propagates, also through `Max`, `Min` and `Relu`. The hardware has a
  saturating mode too, and the manual gives each as the default. `SetCtrlSpr<48, 48>(1)` asks for the overflow.
  `GetCtrlSpr` gives 0 until then, and the model refuses to compute after the kernel has cleared that bit.
- `Max` and `Min` put +0 above -0 in either order of their operands. The manual lists only one order.
- Integer vector arithmetic wraps. `MulAddDst`, `FusedMulAdd` and `Axpy` round twice.
- `Exp`, `Ln`, `Sqrt` and `Div` are correctly rounded. `Rsqrt` and `Reciprocal` keep 8 bits of fraction, since the
  manual only says that they are poor. HF32 keeps 11. `Mmad` sums in f32, in an order of its own.
- The offset in `deqScalar` is signed. A narrowing `Cast`, a comparison or a reduction may write over its own source.
- `Sort32` and `MrgSort` put NaN of either sign first, as the manual says of `TopK`, and take -0 and +0 as a tie.
  `Sort32` needs the wider of the two alignments that its page gives. `MrgSort` suspends after a list's last record.
- `GatherMask` leaves the rest of its destination alone, as the vendor's sample expects. A reduction's index is that of
  the first NaN. `Fixpipe`'s ReLU keeps NaN. A scale's shift is one more than its field, and `DEQF16` neither adds its
  offset nor rounds to whole numbers: that is the manual's account, and the vendor's reference scripts differ.
- A `CrossCoreWaitFlag` pairs with the sets of its id in the order that the model runs them.
- A unit flag covers a fractal, not the manual's 512 bytes: CATLASS rounds `Mmad`'s sizes up to 16, and not `Fixpipe`'s.
  `SetFixPipeConfig` runs on pipe FIX.
- `SetMMRowMajor` and `SetMMColumnMajor` change only speed, which is the manual's reason for them.
- The scalar cache is empty at each launch. Launches run one after another, whatever their streams.

And on dav-3510:

- The flag pairs are those of `dav-2201`, since the manual has no table for this chip. Queues have no limit, so a
  deadlock that needs a full queue is not found.
- A cube core may write a vector core's UB, and the reverse for L1, from the start of the kernel to its own end. Blocks
  that run one after another on the same cores are not checked against each other on chip.
- In modes 0 to 2 the mode of a wait does not matter, as in the vendor's samples.
- With NZ output split by columns, `dstStride` is the pitch within each UB.
- fp8 overflows to infinity, or for e4m3 to NaN. `MmadMx` rounds once, after its whole sum, and a scale of 255 is NaN.
- Integer `Div` rounds towards zero, and gives junk for a zero divisor. Bits outside the mask of a `Compare` are junk.
- In SIMD functions, what the manual leaves unsaid is zero: the bits of a mask between its lanes, the other half after
  `Pack`, the lanes after a reduction's results, and those that `Gather` masks off. A float's least and greatest values,
  which masked lanes of a reduction take, are the infinities. Fused operations round once. A signed left shift keeps the
  sign bit, as the manual says.
- Two accesses through one register need a `LocalMemBar` once the register has been written between them. The vendor's
  samples `reg_sync` and `gelu_eltwise_high_performance` disagree on this, and the model takes the stricter rule.
- SIMT maths has the accuracy of the host's C library, and the model cannot tell which of its functions the chip lacks.
  The SIMT cache is empty at each launch, keeps its lines between calls, and shows the core's own SIMT stores.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilemlir.sim.ascend.arch import find_arch
from tilemlir.sim.ascend.build import build
from tilemlir.sim.ascend.host import Host
from tilemlir.sim.ascend.process import Process
from tilemlir.sim.ascend.results import Launch, Pointer, Result
from tilemlir.sim.ascend.rewriting import kernel_kinds
from tilemlir.sim.errors import SimulationError
from tilemlir.sim.labels import Labels

__all__ = ["Launch", "Pointer", "Result", "call"]

_NO_LABELS = Labels()


def call(
    source: str,
    function: str,
    args: Sequence[NDArray[Any] | np.generic | None],
    *,
    arch: str = "dav-2201",
    cores: int = 24,
    labels: Labels = _NO_LABELS,
    names: Sequence[str] = (),
    returns: type[np.generic] = np.int32,
    entries: Sequence[str] = (),
) -> Result:
    """Call the host function `function` of `source`, on a chip with `cores` AI cores.

    An array is a pointer to global memory and is updated in place, None is a null pointer, and a NumPy scalar is a
    scalar of its type (np.uint64 also serves as a stream). `names` and `labels` name arrays and tiles in reports.
    Calls of several functions of one source share a build if each lists them all as `entries`.
    Raises SimulationError if the text does not build or the program breaks a rule.
    """
    chip = find_arch(arch)
    if cores < 1:
        raise SimulationError(f"a chip needs at least 1 core, not {cores}")
    entries = sorted({function, *entries})
    with Process(build(source, entries, chip), entries.index(function)) as process, np.errstate(all="ignore"):
        host = Host(process, chip, cores, source, labels, kernel_kinds(source))
        return host.run(function, args, names, np.dtype(returns))
