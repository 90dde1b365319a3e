"""How an emitted file is built. Its header and the Python call both take the command from here."""

FAR_JUMPS = ("-mllvm", "-cce-aicore-jump-expand=true")
"""For a kernel so long that a jump's offset does not fit in 16 bits."""


def build_command(target: str, *flags: str) -> tuple[str, ...]:
    # By default bisheng adds flags of its own, which no check has seen and whose ids could be ours too.
    own = ("-shared", "-fPIC", "-O2", "--cce-auto-sync=off", f"--npu-arch={target}")
    return ("bisheng", *own, *flags, "kernel.asc", "-o", "libkernel.so")
