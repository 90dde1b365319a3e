"""Issues a call: sets a mode register at once, or sends an instruction to its pipe."""

from collections.abc import Callable

from tilemlir.sim.ascend import (
    copies,
    elementwise,
    fixpipe,
    loads,
    mmad,
    rearrange,
    reductions,
    selection,
    sorting,
    unit_flags,
)
from tilemlir.sim.ascend.arch import Arch
from tilemlir.sim.ascend.calls import Call, Fault
from tilemlir.sim.ascend.core import Core
from tilemlir.sim.ascend.lanes import mask_of
from tilemlir.sim.ascend.state import ALL_LANES, Modes
from tilemlir.sim.ascend.step import Step

_MODELS: dict[str, Callable[[Step], None]] = {
    "copy_count": copies.copy_count,
    "copy_blocks": copies.copy_blocks,
    "copy_count_to_ub": copies.copy_count,
    "copy_blocks_to_ub": copies.copy_blocks,
    "copy_pad_in": copies.copy_pad_in,
    "copy_pad_out": copies.copy_pad_out,
    "copy_nd2nz": copies.copy_to_nz,
    "copy_dn2nz": copies.copy_to_nz,
    "fill": loads.fill,
    "load_2d": loads.load_2d,
    "load_matrix": loads.load_matrix,
    "load_scaled": loads.load_scaled,
    "load_3d": loads.load_3d,
    "load_transposed": loads.load_transposed,
    "mmad": mmad.mmad,
    "fixpipe_rows": fixpipe.to_rows,
    "fixpipe_nz": fixpipe.to_fractals,
    "fixpipe_rows_3510": fixpipe.to_rows,
    "fixpipe_nz_3510": fixpipe.to_fractals,
    "clear_unit_flags": unit_flags.clear_all,
    "unary": elementwise.compute,
    "binary": elementwise.compute,
    "cast": elementwise.cast,
    "duplicate": elementwise.duplicate,
    "indices": elementwise.indices,
    "copy_lanes": rearrange.copy_lanes,
    "broadcast_blocks": rearrange.broadcast_blocks,
    "gather": rearrange.gather,
    "gather_blocks": rearrange.gather_blocks,
    "scatter": rearrange.scatter,
    "compress": rearrange.compress,
    "sort": sorting.sort,
    "merge": sorting.merge,
    "transpose": rearrange.transpose,
    "compare": selection.compare,
    "compare_scalar": selection.compare,
    "select": selection.select,
    "reduce_repeats": reductions.reduce_repeats,
    "reduce_blocks": reductions.reduce_blocks,
}


def issue(core: Core, call: Call) -> None:
    if call.form in _MODELS:
        step = Step(core, call, core.pipe(_pipe_name(core, call)), core.modes)
        if core.modes.overflows is False and step.pipe.name in ("V", "M", "FIX"):
            raise Fault("the model does not compute in the saturating mode, which clearing bit 48 of CTRL asks for")
        if step.pipe.name == "V":
            if core.arch.vectors_in_registers and call.form not in core.arch.paths:
                _check_library_call(core.arch, call)
            if call.form == "cast" and core.modes.saturation_by_trait:
                raise Fault("the manual does not say how a Cast of tensors saturates while bit 60 of CTRL is clear")
            core.modes = _mask_after(core.modes, call)
        core.issue_work(step.pipe, call, lambda: step.run(_MODELS[call.form]))
        return
    match call.form:
        case "set_flag":
            core.set_flag(call)
        case "wait_flag":
            core.wait_flag(call)
        case "barrier":
            core.barrier(call)
        case "data_barrier":
            pass  # The model's scalar unit already finishes each access before the next.
        case "trap":
            raise Fault("the kernel called Trap")
        case _:
            core.modes = _modes_after(core.arch, core.modes, call)
            core.initialised |= call.form == "init"


def _pipe_name(core: Core, call: Call) -> str:
    arch = core.arch
    memories = {tensor.role: tensor.memory for tensor in call.tensors(arch)}
    paths, path = arch.paths.get(call.form), (memories.get("src", ""), memories["dst"])
    for role, memory in memories.items():
        if role in ("cbufWorkspace", "srcMx") and memory != "l1":
            raise Fault(f"{role} is in {_title(arch, memory)}, but must be in L1")
        if role == "dst" and paths and path in paths and path[0] in core.spec.memories:
            _check_reach(core, call, memory)
        elif memory != "global":
            core.require_memory(memory)
    if paths is not None:
        if not paths:
            raise Fault(f"the model does not run this form of {call.name} on {arch.name}")
        if path not in paths:
            legal = ", ".join(_path_name(arch, *other) for other in paths)
            raise Fault(f"this form of {call.name} has no path {_path_name(arch, *path)}; it goes {legal}")
        return paths[path]
    homes = mmad.HOMES if call.form == "mmad" else dict.fromkeys(memories, "ub")
    for role, memory in memories.items():
        if memory != homes[role]:
            raise Fault(f"{role} is in {_title(arch, memory)}, but must be in {_title(arch, homes[role])}")
    return "M" if call.form == "mmad" else "V"


def _check_reach(core: Core, call: Call, memory: str) -> None:
    """A legal path may end in a memory of the block's other kind of core."""
    if memory == "global" or memory in core.spec.memories:
        return
    if not core.shared.has_both_kinds:
        raise Fault(f"a {core.place.kind} core reaches {_title(core.arch, memory)} only in a __mix__(1, 2) kernel")
    if memory == "l1" and not call.get("direct", 0):
        raise Fault(
            "a copy from UB to L1 needs ENABLE_CV_COMM_VIA_SSBUF defined as true before kernel_operator.h is "
            "included: otherwise it goes through GM and needs the Matmul library"
        )


def _check_library_call(arch: Arch, call: Call) -> None:
    if "count" in call and not call.get("isSetMask", 1):
        raise Fault(f"{arch.name} ignores isSetMask = false in the form with a count, and uses that count")
    for field in ("count", "repeatTime", "repeatTimes", "mask"):
        unused = field == "mask" and not call.get("isSetMask", 1)
        if not call.get(field, 1) and not unused and (field != "mask" or call.form == "reduce_repeats"):
            raise Fault(f"{field} is 0, which {arch.name} does not promise to treat as doing nothing")
    if "count" not in call and call.form not in ("cast", "compress", "gather_blocks"):
        for tensor in call.tensors(arch):
            packs_bits = tensor.role == "selMask" or (tensor.role == "dst" and call.form.startswith("compare"))
            if tensor.itemsize in ((1,) if call.form == "scatter" else (1, 8)) and not packs_bits:
                raise Fault(f"{tensor.role} has the type {tensor.type}, which only the form with a count takes")


def _title(arch: Arch, memory: str) -> str:
    return "GM" if memory == "global" else arch.memories[memory].title


def _path_name(arch: Arch, source: str, target: str) -> str:
    return (f"from {_title(arch, source)} " if source else "") + f"to {_title(arch, target)}"


def _mask_after(modes: Modes, call: Call) -> Modes:
    """A vector call that sets the mask leaves it for the next one; the count form puts the default back."""
    if not call.get("isSetMask", 1) or call.form.startswith(("compare", "copy_count")):
        return modes
    if call.form == "compress":
        return modes._replace(counter=None, mask=call["mask"])
    if "count" in call or call.form == "broadcast_blocks":
        counter = None if "count" in call else modes.counter
        return modes._replace(counter=counter, mask=ALL_LANES)
    return modes._replace(mask=mask_of(call, 128)) if "mask" in call or "maskLow" in call else modes


def control_bit(arch: Arch, modes: Modes, call: Call) -> int:
    """The bit of CTRL that the call names. The manual gives 0 as the default of bit 48."""
    bits = {48: bool(modes.overflows)} | ({60: not modes.saturation_by_trait} if arch.vectors_in_registers else {})
    if call["startBit"] != call["endBit"] or call["startBit"] not in bits:
        raise Fault(f"of the bits of CTRL, the model can only set {' and '.join(map(str, bits))} on {arch.name}")
    return int(bits[call["startBit"]])


def _modes_after(arch: Arch, modes: Modes, call: Call) -> Modes:
    match call.form:
        case "init":
            return modes._replace(atomic=None, counter=None, mask=ALL_LANES, saturation_by_trait=False)
        case "control":
            control_bit(arch, modes, call)
            if call["value"] not in (0, 1):
                raise Fault(f"a bit of CTRL is 0 or 1, not {call['value']}")
            if call["startBit"] == 48:
                return modes._replace(overflows=bool(call["value"]))
            return modes._replace(saturation_by_trait=not call["value"])
        case "atomic_on":
            if call.text("type") not in arch.types["atomic"]:
                raise Fault(f"atomics take {', '.join(sorted(arch.types['atomic']))}, not {call.text('type')}")
            return modes._replace(atomic=call)
        case "atomic_off":
            return modes._replace(atomic=None)
        case "mask_mode":
            return modes._replace(counter=call if call["counter"] else None)
        case "set_mask":
            return modes._replace(mask=mask_of(call, call.get("lanes", 128)))
        case "hf32":
            return modes._replace(hf32=call if call["on"] else None)
        case "hf32_rounding":
            return modes._replace(hf32_ties_to_even=bool(call["even"]))
        case "pad_value":
            return modes._replace(pad_value=call.scalar("value"))
        case "deq_scale":
            return modes._replace(deq_scale=call.scalar("value"))
    raise Fault(f"{call.name} belongs on the host, not in a kernel")
