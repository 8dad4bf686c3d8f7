"""torch_jobs.py profiler|nccl: the PyTorch programs of scripts/gpu-check."""

import sys

import torch


def profiler() -> None:
    """Prints how many events the profiler saw on the device."""
    kept = torch.ones(1, device="cuda")
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        kept = torch.ones(64 << 20, dtype=torch.uint8, device="cuda") + kept.to(torch.uint8)
        torch.cuda.synchronize()
    print(sum(event.device_type == torch.autograd.DeviceType.CUDA for event in profile.events()))


def nccl() -> None:
    store = torch.distributed.HashStore()
    torch.distributed.init_process_group("nccl", store=store, rank=0, world_size=1)
    torch.distributed.all_reduce(torch.ones(1 << 20, device="cuda"))
    torch.cuda.synchronize()
    torch.distributed.destroy_process_group()


{"profiler": profiler, "nccl": nccl}[sys.argv[1]]()
