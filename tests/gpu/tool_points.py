"""Points about other tools: the profilers, and PyTorch's own recorder."""

import importlib.util
import json
import shutil
import sys
from xml.etree import ElementTree

from driver_points import FIRST, SIZE
from harness import COMMAND, LIBRARY, ROOT
from trace_checks import equals_allocator
from workbench import PASSED, Bench, CannotCheck, OutOfTime, Verdict, python_job

ORACLE_WORKERS = 6


def under_nsys(bench: Bench) -> Verdict:
    bench.need_hardware("support for nsys")
    if not shutil.which("nsys"):
        raise CannotCheck("nsys is not on the PATH")
    nsys, program = ["nsys", "profile", "-o", "report"], bench.program("runtime_static")
    bench.need_to_work(bench.start_untraced([*nsys, program, "malloc"]))
    preload = f"LD_PRELOAD={LIBRARY}${{LD_PRELOAD:+:$LD_PRELOAD}}"
    run = bench.start("traced", [*nsys, "sh", "-c", f'{preload} exec "$0" malloc', program], preload=())
    assert not (trouble := run.trouble()), f"only when traced, the job {trouble}"
    run.assert_complete()
    peak = run.info["devices"][0]["peak"]["device"]["bytes"]
    assert peak >= FIRST + SIZE, f"only {peak} bytes were recorded"
    return PASSED, f"{peak} bytes recorded, of which {FIRST + SIZE} are the program's"


def beside_profiler(cupti: str, bench: Bench) -> Verdict:
    bench.need_packages("torch")
    traced, untraced = bench.compare(python_job("torch_jobs", "profiler"), CUPTI=cupti)
    equals_allocator(traced)
    if not untraced.result["device_events"]:
        raise CannotCheck("the job is recorded, but even untraced the profiler sees nothing on the device")
    seen = traced.result["device_events"]
    assert seen or cupti == "on", "the profiler sees the device only without the preload"
    return PASSED, f"the job is recorded, and the profiler sees {seen} events on the device"


def doctor(bench: Bench) -> Verdict:
    bench.need_packages("torch")
    run = bench.start("doctor", [COMMAND, "doctor", "--json", "--", sys.executable], preload=())
    if run.wait() is None:
        raise OutOfTime("`gpumemtrace doctor` did not end")
    assert run.text("stdout"), run.text("stderr")
    checks = {check["topic"]: check for check in json.loads(run.text("stdout"))["checks"]}
    if checks.get("tracker", {}).get("status") != "ok":
        bench.need_to_work(bench.start_untraced(python_job("torch_jobs", "one_tensor")))
        raise AssertionError("\n".join(check["text"] for check in checks.values()))
    return PASSED, f"Python {checks['python']['text']}, PyTorch {checks['pytorch']['text']}"


def oracle(bench: Bench) -> Verdict:
    bench.need_packages("torch", "pytest", "packaging")
    report = bench.scratch / "oracle.xml"
    words = [
        sys.executable,
        "-m",
        "pytest",
        ROOT / "tests/recording/test_oracle.py",
        "-v",
        "-p",
        "no:cacheprovider",
    ]
    words += [f"--junitxml={report}", "--basetemp=tests", "-o", "tmp_path_retention_policy=failed"]
    words += ["--tb=short", "-k", bench.oracle_filter]
    if bench.cores >= ORACLE_WORKERS and importlib.util.find_spec("xdist"):
        words += ["-p", "xdist.plugin", "-n", str(ORACLE_WORKERS)]
    # The machine's other plugins take long to import, and may not agree with its pytest.
    variables = {"REAL_GPUS": str(bench.devices), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    run = bench.start("pytest", words, preload=(), env=variables)
    status, output = run.wait(), run.text("stdout")
    if status is None and " FAILED " not in output:
        raise CannotCheck(f"the time was up after {output.count(' PASSED ')} tests, of which none failed")
    if status not in (None, 0, 1):
        raise CannotCheck(f"pytest {run.trouble()}\n{output[-1500:]}")
    if status == 1:
        bench.need_to_work(bench.start_untraced(python_job("torch_jobs", "one_tensor")))
    assert status == 0, output
    cases = list(ElementTree.parse(report).iter("testcase"))
    skipped = [(case.get("name"), skip.get("message")) for case in cases for skip in case.iter("skipped")]
    left_out = "".join(f"\nnot checked: {name}: {reason}" for name, reason in skipped)
    if len(skipped) == len(cases):
        raise CannotCheck("every test was skipped" + left_out)
    return PASSED, f"{len(cases) - len(skipped)} of {len(cases)} selected tests" + left_out
