"""Fine-tunes an 8B Llama with LoRA."""

import argparse

import torch
from llama import llama_8b_with_lora

parser = argparse.ArgumentParser()
parser.add_argument("--batch", type=int, default=2)
parser.add_argument("--checkpointing", action="store_true")
args = parser.parse_args()

model = llama_8b_with_lora()
if args.checkpointing:
    model.gradient_checkpointing_enable()
optimizer = torch.optim.AdamW(p for p in model.parameters() if p.requires_grad)
for _ in range(3):
    tokens = torch.ones(args.batch, 1024, dtype=torch.long, device="cuda")
    model(input_ids=tokens, labels=tokens).loss.backward()
    optimizer.step()
    optimizer.zero_grad()
