"""Jobs that one argument or one context manager would save."""

import torch
from parts import Tower, case, linear, ones, sgd, stack, step
from torch import nn


@case(right=["no_grad"])
def validation_with_grad(fix):
    """After semseg 60: `eval()` alone does not stop autograd from saving activations."""
    model = stack(12, 1024)
    optimizer = sgd(model)
    for _ in range(4):
        step(model, optimizer, ones(4096, 1024))
    model.eval()
    with torch.set_grad_enabled(fix != "no_grad"):
        for _ in range(3):
            model(ones(24576, 1024)).argmax(1)


@case(right=["no_grad"])
def inference_with_grad(fix):
    """After SeqNet 14: a script that never calls `backward()` builds a graph for each input."""
    model = Tower(12).eval()
    with torch.inference_mode(fix == "no_grad"):
        for length in (1024, 2048, 1536, 512, 8192, 1024):
            model(ones(1, length, 512)).argmax(-1).cpu()


@case(right=["no_grad"])
def teacher_with_grad(fix):
    teacher, student = Tower(16).eval(), Tower(2)
    optimizer = sgd(student)
    for length in (2048, 2048, 2048, 4096, 2048):
        batch = ones(1, length, 512)
        with torch.set_grad_enabled(fix != "no_grad"):
            target = teacher(batch).detach()
        nn.functional.mse_loss(student(batch), target).backward()
        optimizer.step()
        optimizer.zero_grad()


@case(right=["autocast_cache"], absent=["no_grad", "checkpointing", "smaller_batch"])
def autocast_cache(fix):
    model = stack(48).eval()
    with torch.no_grad(), torch.autocast("cuda", cache_enabled=fix != "autocast_cache"):
        model(ones(1, 2048))


@case(right=["autocast_cache"], absent=["no_grad", "checkpointing"])
def autocast_around_two_models(fix):
    encoder, decoder = Tower(3, 2048), Tower(3, 2048)

    @torch.no_grad()
    @torch.autocast("cuda", torch.bfloat16, cache_enabled=fix != "autocast_cache")
    def translate(batch):
        return decoder(encoder(batch))

    for _ in range(3):
        translate(ones(2, 16, 2048))


@case(right=["optimizer_foreach"], absent=["no_grad"])
def foreach_spike(fix):
    model = stack(14)
    optimizer = torch.optim.AdamW(model.parameters(), **fix.optimizer_options())
    for _ in range(3):
        step(model, optimizer, ones(8, 2048))


@case(right=["optimizer_foreach"], absent=["no_grad"], capacity=1800)
def foreach_with_weight_decay(fix):
    """Adam's own weight decay makes a second set of temporaries."""
    model = Tower(12, 1024)
    optimizer = torch.optim.Adam(model.parameters(), weight_decay=0.01, **fix.optimizer_options())
    for _ in range(3):
        step(model, optimizer, ones(2, 64, 1024))


@case(right=["empty_cache"], ends="well", capacity=16384)
def one_use_stream(fix):
    model = linear(4096, 4096)
    optimizer = sgd(model)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.empty(800 << 20, dtype=torch.uint8, device="cuda").zero_()
    if fix == "empty_cache":
        torch.cuda.empty_cache()
    for _ in range(3):
        step(model, optimizer, ones(32768, 4096))


@case(right=["empty_cache"], ends="well", capacity=4096)
def warm_up_on_a_side_stream(fix):
    model, side = stack(6), torch.cuda.Stream()
    optimizer = sgd(model)
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side), torch.no_grad():
        model(ones(16384, 2048))
    torch.cuda.current_stream().wait_stream(side)
    if fix == "empty_cache":
        torch.cuda.empty_cache()
    for _ in range(4):
        step(model, optimizer, ones(16384, 2048))


@case(right=["no_grad"])
def reference_model_beside_a_compiled_policy(fix):
    """Only what the reference saves is needless, although no module of the policy is really called."""
    policy, reference = Tower(6), Tower(6)
    optimizer, compiled = sgd(policy), torch.compile(policy, backend="aot_eager", dynamic=True)
    reference.requires_grad_(fix != "no_grad")
    for length in (256, 256, 256, 4096):
        batch = ones(1, length, 512)
        (reference(batch) - compiled(batch)).mean().backward()
        optimizer.step()
        optimizer.zero_grad()
