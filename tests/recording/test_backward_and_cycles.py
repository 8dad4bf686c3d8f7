"""A Python line for backward's allocations, and memory that only the cycle collector frees."""

import json
import re
import sys

from harness import MIB, events, python_frames, script


def node_of(event):
    return next((frame["name"] for frame in event["frames"] if frame["filename"] == "autograd node"), None)


def test_every_allocation_of_backward_has_its_node_and_lines(job):
    job.run(*script("autograd_lines"))
    allocations = events(job.convert(), "alloc")
    assert all(python_frames(event["frames"]) for event in allocations)

    main_thread = allocations[0]["thread"]
    backward = [event for event in allocations if event["thread"] != main_thread]
    assert all("run_backward" in [name for _, name, _ in python_frames(e["frames"])] for e in backward)
    (tanh,) = [event for event in backward if node_of(event) == "TanhBackward0"]
    assert tanh["size"] == 7 * 96 * 4
    assert tanh["forward_frames"][-1].endswith('autograd_lines.py", line 21, in forward\n')
    linear = [event for event in backward if node_of(event) == "AddmmBackward0"]
    assert linear and all("linear.py" in event["forward_frames"][-1] for event in linear)

    (after_failure,) = [event for event in allocations if event["size"] == 4321]
    assert node_of(after_failure) is None


def test_a_graph_keeps_its_lines_among_more_forward_stacks_than_are_remembered(job):
    code = """if True:
        import torch
        weight = torch.ones(100, device="cuda", requires_grad=True)
        def forward(name):
            return eval(compile("weight.tanh()", name, "eval"))
        early = forward("early.py")
        for number in range(9000):
            forward(f"other{number}.py")
        (early * forward("late.py")).sum().backward()
    """
    job.run(sys.executable, "-c", code, pytorch=True)
    made = [event for event in events(job.convert(), "alloc") if node_of(event) == "TanhBackward0"]
    assert {event["forward_frames"][-1].split('"')[1] for event in made} == {"early.py", "late.py"}


def test_a_reference_cycle_is_reported_with_its_chain_and_stack(job):
    result = job.run(*script("make_cycle"), CYCLES="only", EVERY=1)
    assert result.stdout == f"{5 * MIB}\n" * 3  # as without us: each collection frees the garbage
    (line,) = [line for line in result.stderr.splitlines() if "reference cycle" in line]
    assert "5.00 MiB" in line
    assert "Batch.callbacks -> list -> Batch, which holds Batch.outputs -> dict['logits'] -> Tensor" in line
    assert [path.name for path in job.out.iterdir()] == ["traces"]

    (trace,) = json.loads(job.command("leaks", job.out, "--json").stdout)["traces"]
    (cycle,) = trace["cycles"]
    assert (cycle["blocks"], cycle["bytes"]) == (3, 15 * MIB)
    assert "make_cycle.py:12" in job.command("leaks", job.out).stdout
    assert "reference cycle" in job.command("report", job.out).stdout


def test_the_search_for_cycles_leaves_other_threads_alone(job):
    code = """if True:
        import gc, threading, time, torch
        tensor = torch.empty(1, device="cuda")
        def slowly(count):
            for number in range(count):
                time.sleep(0.001)
                yield [number]
        thread = threading.Thread(target=lambda: print(sum(len(tuple(slowly(15))) for _ in range(40))))
        thread.start()
        while thread.is_alive():
            young = [torch.empty(0), [[] for _ in range(500)]]
            gc.collect(1)
    """
    assert job.run(sys.executable, "-c", code, CYCLES="on").stdout == "600\n"


def test_the_search_for_cycles_is_not_compiled_and_keeps_no_key_that_is_data(job):
    code = """if True:
        import gc, torch
        def litter():
            cache = {"What is my balance?": torch.empty(1 << 20, device="cuda")}
            cache["itself"] = cache
        gc.disable()
        @torch.compile(backend="eager")
        def step(x):
            gc.collect(0)
            return x + 1
        for _ in range(2):
            step(torch.empty(8, device="cuda"))
            litter()
    """
    result = job.run(sys.executable, "-c", code, CYCLES="on", env={"TORCH_LOGS": "+dynamo"})
    assert set(re.findall(r"start compiling \S+ (\S+):", result.stderr)) == {"<string>"}
    assert "dict['itself'] -> dict, which holds dict -> Tensor" in result.stderr


def test_a_job_without_cycles_gets_no_such_report(job):
    assert "reference cycle" not in job.run(*script("make_cycle"), "healthy", CYCLES="on").stderr
    assert "reference cycle" not in job.command("leaks", job.out).stdout
