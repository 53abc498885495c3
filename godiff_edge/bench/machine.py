"""What the machine says about itself. Whatever it does not tell is left out."""

import platform
import re
import subprocess
from pathlib import Path

from godiff_edge.bench.frames import CORES

# What makes it the same machine for a latency gate. Clocks and temperatures move by themselves.
IDENTITY = ("Board", "CPU", "Cores", "GPU", "Power mode")

_SMI_FIELDS = {
    "name": "GPU",
    "driver_version": "Driver",
    "power.limit": "GPU power limit",
    "clocks.sm": "GPU clock",
    "clocks.max.sm": "GPU clock limit",
    "clocks.mem": "GPU memory clock",
    "memory.used": "GPU memory in use",
    "temperature.gpu": "GPU temperature",
}


def describe_machine(root: Path = Path("/")) -> dict[str, str]:
    """Call it straight after a timed pass, before the clocks have fallen."""
    cpufreq = root / "sys/devices/system/cpu/cpu0/cpufreq"
    memory = _search(r"MemTotal:\s*(\d+)", _read(root / "proc/meminfo"))
    facts = {
        "Board": _read(root / "proc/device-tree/model"),
        "CPU": _search(r"model name\s*: (.+)", _read(root / "proc/cpuinfo")) or platform.machine(),
        "Cores": str(CORES),
        "CPU clock": _megahertz(cpufreq / "scaling_cur_freq", 1e3),
        "CPU governor": _read(cpufreq / "scaling_governor"),
        "Memory": memory and f"{int(memory) / 2**20:.1f} GiB",
        **_jetson(root),
        **_nvidia_smi(),
        "System": f"{platform.system()} {platform.release()} {platform.machine()}",
        "Python": platform.python_version(),
    }
    return {name: value for name, value in facts.items() if value}


def peak_memory_mb() -> float | None:
    """The most that this process has had resident. getrusage would count its parent's peak too."""
    kilobytes = _search(r"VmHWM:\s*(\d+)", _read(Path("/proc/self/status")))
    return int(kilobytes) / 1024 if kilobytes else None


def _jetson(root: Path) -> dict[str, str]:
    release = re.match(r"# R(\d+).*?REVISION: ([\d.]+)", _read(root / "etc/nv_tegra_release"))
    facts = {
        "Jetson Linux": ".".join(release.groups()) if release else "",
        "Power mode": _search(r"Power Mode: *(.+)", _run("nvpmodel", "-q")),
    }
    for device in (root / "sys/class/devfreq").glob("*"):
        if re.search(r"gpu$|gpu-gpc|ga10b|gv11b", device.name):
            facts["GPU clock"] = _megahertz(device / "cur_freq", 1e6)
            facts["GPU clock floor"] = _megahertz(device / "min_freq", 1e6)  # jetson_clocks raises it.
            facts["GPU clock limit"] = _megahertz(device / "max_freq", 1e6)
    return facts


def _nvidia_smi() -> dict[str, str]:
    """Several GPUs are listed side by side. A Jetson answers [N/A] to most of this."""
    answer = _run("nvidia-smi", f"--query-gpu={','.join(_SMI_FIELDS)}", "--format=csv,noheader")
    columns = zip(*(line.split(", ") for line in answer.splitlines()), strict=False)
    return {
        name: "; ".join(values)
        for name, values in zip(_SMI_FIELDS.values(), columns, strict=False)
        if not values[0].startswith(("[", "N/A"))
    }


def _megahertz(path: Path, per_megahertz: float) -> str:
    value = _read(path)
    return f"{int(value) / per_megahertz:.0f} MHz" if value.isdecimal() else ""


def _search(pattern: str, text: str) -> str:
    match = re.search(pattern, text)
    return match[1].strip() if match else ""


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip("\0\n ")
    except OSError:
        return ""


def _run(*command: str) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=10, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return ""
