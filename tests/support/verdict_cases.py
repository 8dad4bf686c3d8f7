"""The corpus in tests/jobs/verdicts: its right answers, how to run a job, and what a rerun saved."""

import ast
import dataclasses
import itertools
import json
import re
import sys

from harness import MIB, ROOT, Job

FOLDER = ROOT / "tests/jobs/verdicts"
# These save memory that PyTorch has reserved. The others save memory that it has allocated.
OF_RESERVED = ("allocator_setting", "empty_cache")
# These replace the code that made the failed request, so the rerun has no such request.
REWRITING = ("optimizer_foreach", "chunk_loss", "fused_attention")


# One of each kind, for the default tests.
QUICK = [
    "fragmentation",
    "autocast_cache",
    "foreach_spike",
    "logits_fp32",
    "retry_in_except",
    "view_keeps_storage",
    "checkpoint_kept",
    "loss_sum_graph",
    "one_use_stream",
    "validation_with_grad",
    "one_long_sequence",
    "reference_model_in_the_first_step",
    "no_room_for_the_state_to_come",
    "teacher_in_a_cuda_graph",
    "warm_up",
    "gradient_accumulation",
    "pipeline_fills_and_drains",
]


@dataclasses.dataclass
class Case:
    name: str
    right: list = ()  # The remedies that a person would accept as the first. A healthy job has none.
    absent: list = ()  # Remedies that are in effect already, or cannot help.
    not_causes: list = ()  # Findings that would mislead.
    holder: str = ""  # Part of the name of what keeps the memory.
    leaks: int | None = None  # How many there are, where that is beyond dispute.
    ends: str = "oom"  # Or "well".
    capacity: int = 1024  # In MiB.
    conf: str = ""  # The allocator's settings.


def read_cases():
    """From the source, so that pytest need not import torch."""
    return [
        Case(node.name, **{key.arg: ast.literal_eval(key.value) for key in node.decorator_list[0].keywords})
        for path in sorted(FOLDER.glob("*_jobs.py"))
        for node in ast.parse(path.read_text()).body
        if isinstance(node, ast.FunctionDef) and node.decorator_list
    ]


def read_advice(remedy):
    """What a user would take from the sentence: allocator settings, and the attributes of a `parts.Fix`."""
    name, change = remedy["remedy"], remedy["change"]
    if name == "allocator_setting":
        return re.search(r"ALLOC_CONF=([\w:,.\[\]>]*[\w\]])?", change)[1] or "", {}
    if name == "optimizer_foreach":
        return None, {"fused": re.search(r"fused=True|foreach=False", change)[0] == "fused=True"}
    if name == "chunk_loss" and (chunks := re.search(r"(\d+) chunks", change)):
        return None, {"chunks": int(chunks[1])}
    if name == "split_request":
        return None, {"batch_factor": 1 / int(re.search(r"(\d+) parts", change)[1])}
    if name == "smaller_batch":
        if sizes := re.search(r"from (\d+) to (\d+)", change):
            return None, {"batch_factor": int(sizes[2]) / int(sizes[1])}
        if percent := re.search(r"(\d+)%", change):
            return None, {"batch_factor": int(percent[1]) / 100}
    return None, {}


class Runner(Job):
    """A process that has imported torch, and runs each job in a child, as a rank of its own."""

    def __init__(self, folder, **options):
        super().__init__(folder)
        self.server = self.start(sys.executable, FOLDER / "serve.py", **options)
        self.rank = -1

    def finishes(self, case, fix="", conf=None, details=None, measure=None):
        """False if it ran out of memory."""
        self.rank += 1
        log = self.folder / f"rank{self.rank}.{case.name}.log"
        environment = {"RANK": str(self.rank), "CUDASIM_CAPACITY": str(case.capacity * MIB)}
        if conf := case.conf if conf is None else conf:
            environment["PYTORCH_CUDA_ALLOC_CONF"] = conf
        order = {"job": case.name, "fix": fix, "details": details or {}, "environment": environment}
        print(json.dumps(order | {"log": str(log), "measure": measure}), file=self.server.stdin, flush=True)
        status = self.server.stdout.readline()
        assert status, self.server.stderr.read()
        errors = re.findall(r"^(?:\[rank\d+\]: )?([\w.]+Error)\b", log.read_text(), re.MULTILINE)
        assert status == "0\n" or (status, errors[-1:]) == ("1\n", ["torch.OutOfMemoryError"]), (
            log.read_text()
        )
        return status == "0\n"

    def measure(self, case, *change):
        """Whether it finished, and its requests as PyTorch recorded them."""
        path = self.folder / "requests.json"
        path.unlink(missing_ok=True)
        return self.finishes(case, *change, measure=str(path)), json.loads(path.read_text())

    def report(self):
        """Of the latest job."""
        return json.loads(self.command("report", self.out, "--rank", self.rank, "--json").stdout)


def counterparts(before, after, remedy):
    """The requests of a rerun that stand for the one which ended the first run; none if it fell short."""
    failed = before[-1]
    assert failed["refused"]
    if remedy in REWRITING:

        def alike(requests):
            runs = itertools.groupby(requests, lambda request: request["statement"])
            return [list(run) for statement, run in runs if statement == failed["statement"]]
    elif not failed["statement"]:  # A backward pass is shorter once it reaches less far.
        length = len(list(itertools.takewhile(lambda request: not request["statement"], reversed(before))))

        def alike(requests):
            runs = itertools.groupby(requests, lambda request: request["statement"])
            return [list(run)[:length][-1:] for statement, run in runs if not statement]
    else:

        def alike(requests):
            place = failed["statement"], failed["innermost"]
            return [
                [request] for request in requests if (request["statement"], request["innermost"]) == place
            ]

    number, found = len(alike(before)), alike(after)
    if found or not failed["statement"]:
        return found[number - 1] if len(found) >= number else []
    # The statement now works on the CPU, so the first request of a later one stands in.
    return [request for request in after if request["statement"][-1:] > failed["statement"][-1:]][:1]


def saving(before, after, remedy):
    """At the failed request, or at the peak of a job that finished. None if the rerun did not get past."""
    measure = "reserved" if remedy in OF_RESERVED else "allocated"
    if not before[-1]["refused"]:
        return max(request[measure] for request in before) - max(request[measure] for request in after)
    requests = counterparts(before, after, remedy)
    if not requests or any(request["refused"] for request in requests):
        return None
    return before[-1][measure] - max(request[measure] for request in requests)
