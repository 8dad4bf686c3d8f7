"""Fine-tunes an 8B Llama with LoRA, on batches that are padded to their longest sequence."""

import torch
from llama import llama_8b_with_lora

model = llama_8b_with_lora()
model.gradient_checkpointing_enable()
optimizer = torch.optim.AdamW(p for p in model.parameters() if p.requires_grad)
for length in [1210, 655, 1980, 870, 2290, 1475, 2440, 930]:
    tokens = torch.ones(2, length, dtype=torch.long, device="cuda")
    model(input_ids=tokens, labels=tokens).loss.backward()
    optimizer.step()
    optimizer.zero_grad()
