"""Jobs after public bug reports. docs/testing.md says how the rules did on them."""

import gc
import io

import torch
from parts import Tower, case, linear, ones, sgd, stack, step
from torch import nn


@case(right=["release_held", "no_grad"], holder="`projector`")
def projector_updated_with_grad(fix):
    """After beijixiong3510/OWM 3: a matrix that corrects the gradients is updated from hidden states."""
    first, second, projector = linear(2048, 2048), linear(2048, 10), ones(2048, 2048)
    optimizer = sgd(nn.ModuleList([first, second]))
    for _ in range(80):
        hidden = first(ones(64, 2048)).relu()
        optimizer.zero_grad()
        second(hidden).mean().backward()
        with torch.set_grad_enabled(fix != "no_grad"):
            mean = hidden.mean(0, keepdim=True)
            gain = projector @ mean.T
            projector = projector - gain @ gain.T / (1 + mean @ gain)
            projector = projector.detach() if fix == "release_held" else projector
        optimizer.step()


@case(right=["no_grad"])
def samples_drawn_inside_the_training_loop(fix):
    """After znxlwm/UGATIT-pytorch 74: every so many steps, both generators make pictures to look at."""
    there, back = Tower(4), Tower(4)
    optimizer = torch.optim.Adam([*there.parameters(), *back.parameters()])
    for number in range(1, 11):
        optimizer.zero_grad()
        back(there(ones(1, 4096, 512))).mean().backward()
        optimizer.step()
        if number % 5 == 0:
            with torch.set_grad_enabled(fix != "no_grad"):
                for _ in range(3):
                    real = ones(1, 4096, 512)
                    fake = there(real)
                    cycled = back(fake)
                    same = back(real)
                    other = there(same)
                    [picture.detach().cpu() for picture in (fake, cycled, same, other)]


def saved_state(model):
    """An optimizer's checkpoint, as a file."""
    moments = [
        {"exp_avg": torch.empty(p.shape), "exp_avg_sq": torch.empty(p.shape)} for p in model.parameters()
    ]
    file = io.BytesIO()
    torch.save(dict(enumerate(moments)), file)
    file.seek(0)
    return file


@case(right=["release_held"], capacity=450)
def second_state_while_resuming(fix):
    """After NVIDIA-NeMo/Megatron-Bridge 4936: the state is loaded beside the one that is there already."""
    model = stack(24, 1024)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    step(model, optimizer, ones(8, 1024))
    loaded = torch.load(saved_state(model), map_location="cpu" if fix == "release_held" else "cuda")
    for number, parameter in enumerate(model.parameters()):
        for name, value in loaded[number].items():
            optimizer.state[parameter][name].copy_(value)
    step(model, optimizer, ones(8, 1024))


@case(right=["release_held"], holder="restored", capacity=600)
def offloaded_state_still_referenced(fix):
    """After PrimeIntellect-ai/prime-rl 2154: the state has moved to the CPU, but its dictionary has not."""
    model = stack(24, 1024)
    restored = torch.load(saved_state(model), map_location="cuda")
    offloaded = {number: {k: v.cpu() for k, v in state.items()} for number, state in restored.items()}
    if fix == "release_held":
        restored.clear()
    optimizer = sgd(model)
    for _ in range(2):
        step(model, optimizer, ones(3584, 1024))
    return offloaded


@case(right=["optimizer_foreach"], absent=["no_grad"])
def intermediates_of_radam(fix):
    """After pytorch/pytorch 104904."""
    model = stack(14)
    optimizer = torch.optim.RAdam(model.parameters(), foreach=fix != "optimizer_foreach")
    for _ in range(3):
        step(model, optimizer, ones(8, 2048))


@case(right=["release_held"], holder="similarity.", absent=["no_grad", "checkpointing"])
def metric_stores_every_image(fix):
    """After Lightning-AI/torchmetrics 1094: there is no model, only a metric that keeps its arguments."""

    class Similarity(nn.Module):
        def __init__(self):
            super().__init__()
            self.images, self.targets = [], []

        def forward(self, image, target):
            self.images.append(image.cpu() if fix == "release_held" else image)
            self.targets.append(target.cpu() if fix == "release_held" else target)
            return (image * target).mean()

    similarity = Similarity()
    for _ in range(48):
        similarity(ones(4, 3, 512, 512), ones(4, 3, 512, 512)).item()


@case(right=["split_request", "smaller_batch"], absent=["no_grad", "checkpointing", "lower_precision"])
def chamfer_distance_of_a_whole_set(fix):
    """After junzhezhang/shape-inversion 12."""

    def distances(x, y):
        xx = torch.bmm(x, x.mT)
        yy = torch.bmm(y, y.mT)
        zz = torch.bmm(x, y.mT)
        return (xx.diagonal(0, 1, 2)[..., None] + yy.diagonal(0, 1, 2)[:, None] - 2 * zz).amin(1)

    truth, completed = ones(24, 2048, 3), ones(24, 2048, 3)
    parts = round(1 / fix.batch_factor) if fix else 1
    for x, y in zip(truth.chunk(parts), completed.chunk(parts), strict=True):
        distances(x, y)


@case(right=["release_held"], absent=["no_grad"])
def weights_saved_in_float32(fix):
    """After d8ahazard/sd_dreambooth_extension 484: saving makes a wider copy of a half-precision model."""
    model = nn.Sequential(stack(48, dtype=torch.half).requires_grad_(False), linear(2048, 8, torch.half))
    optimizer = sgd(model[1])
    for _ in range(3):
        step(model, optimizer, ones(64, 2048, dtype=torch.half))
    place = "cpu" if fix == "release_held" else "cuda"
    weights = {name: weight.to(place, torch.float32) for name, weight in model.state_dict().items()}
    step(model, optimizer, ones(64, 2048, dtype=torch.half))
    return weights


@case(right=["release_held"], holder="meter.sum", absent=["no_grad"], leaks=1)
def meter_sums_a_loss_that_is_only_logged(fix):
    """After microsoft/SpareNet 12. backward() frees the graph of one loss, but not that of the other."""

    class AverageMeter:
        sum = count = 0

        def update(self, value):
            self.sum += value
            self.count += 1

    model, meter = stack(3, 1024), AverageMeter()
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(70):
        points = model(ones(4096, 1024))
        coarse, refined = (points - 1).abs().mean(), points.square().mean()
        optimizer.zero_grad()
        refined.backward()
        optimizer.step()
        meter.update(coarse.item() if fix == "release_held" else coarse)


@case(right=["release_held"])
def batch_slashed_after_a_caught_oom(fix):
    """After InfluenceFunctional/MXtalTools 49: the failed attempt stays until the collector runs."""
    model = stack(12, 1024)
    optimizer = sgd(model)

    def attempt(rows, is_last):
        try:
            step(model, optimizer, ones(rows, 1024))
        except torch.cuda.OutOfMemoryError as error:
            if is_last:
                raise
            problem = error  # With its traceback, and this frame in that, it is a cycle.
            return str(problem)

    gc.disable()  # Else the result would depend on when the collector happens to run.
    attempt(8192, False)
    attempt(32768, False)
    if fix == "release_held":
        gc.collect(0)
    attempt(8192, True)
