"""The instruction sets that code is generated for, and which of them this machine runs."""

import dataclasses
import functools
import pathlib
import platform

from tvm_ext.errors import Error


@dataclasses.dataclass(frozen=True)
class Cpu:
    name: str
    machine: str
    llvm_cpu: str
    llvm_features: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    """What /proc/cpuinfo must list."""

    @property
    def triple(self) -> str:
        return f"{self.machine}-linux-gnu"

    def target(self) -> dict[str, object]:
        """The description that `tvm.target.Target` takes."""
        return {"kind": "llvm", "mtriple": self.triple, "mcpu": self.llvm_cpu, "mattr": list(self.llvm_features)}


_AVX2 = ("avx2", "fma", "f16c", "bmi1", "bmi2", "movbe", "abm")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl", "avx512_vnni")

CPUS = (
    Cpu("avx512vnni", "x86_64", "x86-64-v4", ("+avx512vnni", "+fast-dpwssd", "-prefer-256-bit"), _AVX512),
    Cpu("avx2", "x86_64", "x86-64-v3", (), _AVX2),
    Cpu("generic", "x86_64", "x86-64"),
    Cpu("neon", "aarch64", "generic", ("+neon", "+dotprod"), ("asimd", "asimddp")),
    Cpu("generic", "aarch64", "generic", ("+neon",)),
)
"""Best first."""
NAMES = tuple(dict.fromkeys(cpu.name for cpu in CPUS))


def named(name: str) -> Cpu:
    """The instruction set of that name, whether or not it runs here. "generic" is this machine's baseline."""
    matches = [cpu for cpu in CPUS if cpu.name == name]
    if not matches:
        raise Error(f"cpu must be one of {', '.join(NAMES)}; got {name!r}.")
    return min(matches, key=lambda cpu: cpu.machine != platform.machine())


@functools.cache
def available() -> tuple[Cpu, ...]:
    """The instruction sets that this machine runs, best first."""
    flags = set(pathlib.Path("/proc/cpuinfo").read_text().partition("\n\n")[0].split())
    return tuple(cpu for cpu in CPUS if cpu.machine == platform.machine() and flags.issuperset(cpu.flags))


def for_this_machine(name: str | None = None) -> Cpu:
    """The named instruction set, or the best one; it is an error if this machine cannot run it."""
    if not available():
        raise Error(f"Only x86_64 and aarch64 are supported; this machine is {platform.machine()}.")
    cpu = available()[0] if name is None else named(name)
    if cpu not in available():
        raise Error(f"This machine cannot run cpu={name!r}; it has {', '.join(c.name for c in available())}.")
    return cpu
