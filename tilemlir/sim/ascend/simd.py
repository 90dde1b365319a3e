"""SIMD vector functions. To the rest of the core, each is one instruction of pipe V.

When that pipe reaches one, the C++ side runs it on a copy of UB's cells, and checks the order of its own accesses.
It then sends what each call in the source touched, to be checked against the other pipes, and what it stored.

The model does not check that loops become hardware loops, or that `CreateAddrReg` takes their counters. A `Cast` reads
its mask at the place of the source element, and its `SatMode` counts only after `SetCtrlSpr<60, 60>(0)`.
"""

import numpy as np

from tilemlir.sim.ascend.calls import Call, Fault, Tensor
from tilemlir.sim.ascend.cells import scatter
from tilemlir.sim.ascend.core import Blocked, Core
from tilemlir.sim.ascend.process import Process
from tilemlir.sim.checker import Actor, Site, scattered


class SimdUnit:
    def __init__(self, core: Core, process: Process) -> None:
        self._core, self._process = core, process

    def issue(self, call: Call) -> None:
        by_trait = self._core.modes.saturation_by_trait

        def run() -> None:
            if not self._process.is_free:
                raise Blocked("the scalar unit to stop")
            self._process.run_deferred(call["closure"], self._core.usable_bytes("ub"), by_trait)
            while (message := self._next_message()).form != "simd_done":
                self._serve(message, call)

        self._core.issue_work(self._core.pipe("V"), call, run)

    def _problem(self, message: Call) -> Fault:
        text = self._with_place(message.text("problem"), message)
        if "cell" in message:
            text += f"\n  it comes from {self._core.shared.origins.story(message['cell'])}"
        for role in ("other", "first"):
            if f"{role}_name" in message:
                site = Site(message[f"{role}_line"], message.text(f"{role}_name"))
                text += f"\n  {self._core.checker.where(site)}"
        used = "used by " if "first_name" in message else ""
        return Fault(f"{text}\n  {used}{self._core.checker.where(message.site)}")

    def _next_message(self) -> Call:
        try:
            return self._process.next_call()
        except Fault as fault:
            raise Fault(f"{fault}\n  in a SIMD function, where only the Reg calls can follow a pointer") from None

    def _with_place(self, text: str, message: Call) -> str:
        if "{place}" not in text:
            return text
        return text.replace("{place}", self._core.memory("ub")[1].describe(message["address"]))

    def _serve(self, message: Call, call: Call) -> None:
        core = self._core
        match message.form:
            case "simd_fetch":
                cells = core.memory("ub")[0][message["address"] :][: message["size"]]
                self._process.send(cells.tobytes().ljust(4 * message["size"], b"\0"))
            case "simd_access":
                self._access(message)
            case "simd_junk":
                where = core.checker.where(message.site if message.site.line else call.site)
                story = self._with_place(message.text("story"), message)
                self._process.answer(core.shared.origins.cell(f"{story} {where}"))
            case "simd_problem":
                raise self._problem(message)
            case _:
                where = core.checker.where(Site(message.site.line, "SIMD code"))
                raise Fault(f"a SIMD function cannot use {message.name or 'a tensor'}\n  {where}")

    def _access(self, message: Call) -> None:
        core, pipe, low = self._core, self._core.pipe("V"), message["low"]
        region = scattered(np.frombuffer(self._process.receive(8 * message["pieces"]), np.int64), message["width"])
        core.check_bounds(
            Tensor("the pointer", "uint8", "ub", low, message["high"] - low, low), region.low, region.high
        )
        memory, shadow = core.memory("ub")
        actor = Actor(pipe.agent, pipe.clock, in_order=True)
        (shadow.write if message["storing"] else shadow.read)(region, actor, message.site)
        if message["storing"]:
            cells = self._process.receive(4 * message["pieces"] * region.width)
            scatter(memory, region, np.frombuffer(cells, np.uint32))
