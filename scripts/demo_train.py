"""The demo's job: an ordinary training script, which knows nothing of gpumemtrace."""

import torch


def train() -> None:
    layer = torch.nn.TransformerEncoderLayer(d_model=256, nhead=4, batch_first=True, device="cuda")
    model = torch.nn.TransformerEncoder(layer, num_layers=4)
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(10):
        batch = torch.randn(16, 128, 256, device="cuda")
        model(batch).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()


train()
