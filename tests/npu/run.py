"""Builds and runs the samples on this machine's Ascend NPU, tries each unconfirmed assumption, and prints a table.

The checks run in a child process, which is replaced after a failure: a kernel that faults or hangs takes the device's
context with it.
"""

import argparse
import multiprocessing
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np

from examples.kernels.cases import KERNELS
from tests.npu.probes import PROBES
from tests.support.end_to_end import check_call, check_case
from tests.support.samples import PROGRAM_FILES, calls_of
from tests.support.stub_npu import stub_npu
from tilemlir.api.targeting import target_of_device
from tilemlir.driver.bisheng import find_bisheng

STAND_INS = {"dav-2201": "Ascend910B1", "dav-3510": "Ascend950PR_9599"}


def on_npu(kernel, args):
    """Each array goes with the guard bytes around it, and comes back so."""
    torch, tensors, copies = sys.modules["torch"], list(args), []
    for position, array in enumerate(args):
        if isinstance(array, np.ndarray):
            start = array.ctypes.data - array.base.ctypes.data
            host = array.base[start % 512 :]
            copies.append((host, device := torch.from_numpy(host).to("npu")))
            start -= start % 512
            own = device[start : start + array.nbytes]
            tensors[position] = own.view(getattr(torch, array.dtype.name)).view(array.shape)
    kernel(*tensors)
    torch.npu.synchronize()
    for host, device in copies:
        host[:] = device.cpu().numpy()


def on_stand_ins(kernel, args):
    """They build and call the launcher but compute nothing, so the model gives the values."""
    on_npu(kernel, args)
    kernel.simulate(*args, cores=1)


def checks_for(target, options):
    """By name. Each raises if it fails."""
    run, blocks = (on_stand_ins, 5) if options.rehearse else (on_npu, 300)

    def kernel(name):
        for case in KERNELS[name]():
            check_case(name, target, case, run)

    def program(path):
        for call in calls_of(path):
            check_call(call, target, run)

    checks = {f"Kernel {name}": partial(kernel, name) for name in KERNELS}
    checks |= {f"Program {path.stem}": partial(program, path) for path in PROGRAM_FILES}
    checks |= {each.assumption: partial(each.check, target, run, blocks) for each in PROBES if target in each.targets}
    return {name: check for name, check in checks.items() if any(word in name for word in options.words or [""])}


def open_device(options, stack):
    """Returns the target, and a sentence on the machine."""
    if options.rehearse:
        stack.enter_context(stub_npu(Path(tempfile.mkdtemp(dir=options.folder)), [STAND_INS[options.rehearse]]))
    else:
        import_module("torch_npu")
        if not sys.modules["torch"].npu.is_available():
            raise RuntimeError("torch_npu finds no device")
    torch, target = sys.modules["torch"], options.target or target_of_device("npu", 0)
    version = subprocess.run([find_bisheng(), "--version"], capture_output=True, text=True).stdout.partition("\n")[0]
    return target, f"{torch.npu.get_device_name(0)} as {target}; bisheng {version}; PyTorch {torch.__version__}."


def work(options, first, parent):
    """Sends a tuple on the machine, then a list of remarks for each check that passes. A string is a failure."""
    with ExitStack() as stack:
        try:
            target, machine = open_device(options, stack)
        except (ImportError, OSError, RuntimeError) as error:
            return parent.send(f"No usable Ascend NPU here ({error}), so nothing was run.")
        checks = checks_for(target, options)
        parent.send((machine, list(checks)))
        for check in list(checks.values())[first:]:
            try:
                check()
            except Exception as error:
                return parent.send(f"{type(error).__name__}: {str(error) or 'a wrong result'}")
            parent.send(None)


class Worker:
    """Runs the checks from `first` on, up to the first that fails."""

    def __init__(self, options, first):
        context, self.seconds = multiprocessing.get_context("spawn"), options.timeout
        self.pipe, theirs = context.Pipe(duplex=False)
        self.process = context.Process(target=work, args=(options, first, theirs))
        self.process.start()
        theirs.close()

    def answer(self):
        try:
            return self.pipe.recv() if self.pipe.poll(self.seconds) else f"No end after {self.seconds:g} seconds"
        except EOFError:
            self.process.join()
            return f"The process died with status {self.process.exitcode}"

    def stop(self):
        self.process.kill()
        self.process.join()


def report(options):
    worker, failures = Worker(options, 0), {}
    try:
        if isinstance(start := worker.answer(), str):
            return start
        machine, names = start
        if not names:
            return f"No check has {' or '.join(options.words)} in its name."
        print("A rehearsal on stand-ins, which says nothing of any chip. " * bool(options.rehearse) + machine)
        print("\n| Check | Result |\n|---|---|")
        for number, name in enumerate(names):
            worker = worker or Worker(options, number)
            while isinstance(answer := worker.answer(), tuple):  # a fresh worker describes the machine first
                pass
            if isinstance(answer, str):
                worker.stop()
                failures[name], worker = answer, None
            print(f"| {name} | {'FAILED' if name in failures else 'passed'} |", flush=True)
    finally:
        if worker:
            worker.stop()
    for name, failure in failures.items():
        print(f"\n{name}:\n```\n{failure[:2000]}\n```")
    print(f"\n{len(names) - len(failures)} of {len(names)} passed." + " Please send us this." * (not options.rehearse))
    return int(bool(failures))


def main(argv=None):
    parser = argparse.ArgumentParser(prog="python -m tests.npu", description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the checks with one of these in their name")
    parser.add_argument("--target", choices=STAND_INS, help="for a chip whose name we do not know")
    parser.add_argument("--rehearse", choices=STAND_INS, help="use stand-ins and the CPU model in place of an NPU")
    parser.add_argument("--timeout", type=float, default=300, help="the seconds that one check may take")
    options = parser.parse_args(argv)
    with tempfile.TemporaryDirectory() as options.folder:
        return report(options)
