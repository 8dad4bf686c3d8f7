"""Trains an 8B Llama with FSDP2 and Inductor. The fake process group stands in for NCCL."""

import os

import torch
from llama import llama_8b
from torch.distributed.fsdp import fully_shard
from torch.testing._internal.distributed.fake_pg import FakeStore

rank = int(os.environ["RANK"])
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
torch.distributed.init_process_group("fake", rank=rank, world_size=8, store=FakeStore())
mesh = torch.distributed.init_device_mesh("cuda", (8,))

model = llama_8b("meta")
for layer in model.model.layers:
    layer.compile()
    fully_shard(layer, mesh=mesh)
fully_shard(model, mesh=mesh)
model.to_empty(device="cuda")
optimizer = torch.optim.AdamW(model.parameters())

for step in range(3):
    tokens = torch.ones(1, 4096, dtype=torch.long, device="cuda")
    model(input_ids=tokens, labels=tokens).loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    if step == 1:
        gathered = (weight.full_tensor() for weight in model.state_dict().values())
        best = [weight for weight in gathered if rank == 0]
