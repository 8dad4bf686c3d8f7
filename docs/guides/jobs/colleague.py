"""Evaluates an 8B Llama under PyTorch's own recorder, and writes a snapshot when memory runs out."""

import torch
from llama import llama_8b

torch.cuda.memory._record_memory_history()
model = llama_8b().eval()
tokens = torch.ones(1, 512, dtype=torch.long, device="cuda")
total_loss = 0
try:
    for _ in range(100):
        total_loss += model(input_ids=tokens, labels=tokens).loss
finally:
    torch.cuda.memory._dump_snapshot("snapshot.pickle")
