"""The model of the guides: the shape of Llama 3 8B, with random weights, so that nothing is downloaded."""

import peft
import torch
import transformers


def llama_8b(device: str = "cuda") -> torch.nn.Module:
    config = transformers.LlamaConfig(
        vocab_size=128256, intermediate_size=14336, num_key_value_heads=8, use_cache=False
    )
    with torch.device(device):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)


def llama_8b_with_lora() -> torch.nn.Module:
    adapters = peft.LoraConfig(r=16, target_modules=["q_proj", "k_proj", "v_proj", "o_proj"])
    model = peft.get_peft_model(llama_8b(), adapters)
    return model.train()
