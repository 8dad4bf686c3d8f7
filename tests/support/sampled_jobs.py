"""Runs tests/jobs/programs/device_use.cpp beside a context and another process, and reads NVML's figures."""

from harness import BUILD, MIB, program

CONTEXT = 300 * MIB
OTHERS = 100 * MIB
CAPACITY = 2048 * MIB
MACHINE = {"CUDASIM_CONTEXT_BYTES": str(CONTEXT), "CUDASIM_OTHER_PROCESS_BYTES": str(OTHERS)}
UUID = "GPU-63756461-7369-6d2d-6465-766963652d{:02x}"


def start(job, actions, env=None, **options):
    command = [program("device_use"), *actions.split()]
    return job.start(*command, env=MACHINE | (env or {}), capacity=CAPACITY, **options)


def run(job, actions, env=None, **options):
    command = [program("device_use"), *actions.split()]
    return job.run(*command, env=MACHINE | (env or {}), capacity=CAPACITY, **options)


def process(job):
    return job.info()["traces"][0]


def sample(job):
    devices = process(job)["devices"]
    return devices[0]["sample"] if devices else None


def exact_sample(traced, others=OTHERS):
    return {
        "capacity": CAPACITY,
        "used": traced + CONTEXT + others,
        "process": traced + CONTEXT,
        "traced": traced,
        "remainder": CONTEXT,
        "other_processes": others,
    }


def with_nvml(job, library):
    """Variables under which `library` is found as NVML."""
    (job.folder / "libnvidia-ml.so.1").symlink_to(library)
    return {"LD_LIBRARY_PATH": f"{job.folder}:{BUILD / 'simulator'}"}


def odd_nvml(job, oddity):
    variables = {"ODD_NVML": oddity, "ODD_NVML_BASE": str(BUILD / "simulator/libnvidia-ml.so.1")}
    return variables | with_nvml(job, program("odd_nvml_plugin.so"))
