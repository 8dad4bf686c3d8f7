"""fsdp.py [mended]: FSDP2 as rank 3 of 8. Only the root is sharded, so it gathers all layers at once."""

import sys

import torch
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import init_device_mesh
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.utils.checkpoint import checkpoint


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(4096, 4096, bias=False) for _ in range(10))

    def forward(self, batch):
        for layer in self.layers:
            batch = checkpoint(lambda x, layer=layer: layer(x).relu().square(), batch, use_reentrant=False)
        return batch


torch.distributed.init_process_group("fake", rank=3, world_size=8, store=FakeStore())
mesh = init_device_mesh("cuda", (8,))
with torch.device("meta"):
    model = Model()
if "mended" in sys.argv:
    for layer in model.layers:
        fully_shard(layer, mesh=mesh)
fully_shard(model, mesh=mesh)
model.to_empty(device="cuda")
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(4):
    loss = model(torch.ones(24, 4096, device="cuda")).sum()  # forward
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
