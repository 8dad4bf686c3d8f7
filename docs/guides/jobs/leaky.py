"""Fine-tunes an 8B Llama with LoRA, and keeps each step's predictions for a metric."""

import torch
from llama import llama_8b_with_lora


class Metrics:
    def __init__(self) -> None:
        self.last_tokens: list[torch.Tensor] = []

    def update(self, logits: torch.Tensor) -> None:
        self.last_tokens.append(logits[:, -1].detach())


model = llama_8b_with_lora()
optimizer = torch.optim.AdamW(p for p in model.parameters() if p.requires_grad)
metrics = Metrics()
for _ in range(12):
    tokens = torch.ones(1, 512, dtype=torch.long, device="cuda")
    output = model(input_ids=tokens, labels=tokens)
    metrics.update(output.logits)
    output.loss.backward()
    optimizer.step()
    optimizer.zero_grad()
