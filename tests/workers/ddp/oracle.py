"""What worker_ddp should compute, from torchcfm's parts. Importing it takes seconds."""

import copy
from itertools import count, islice
from unittest import mock

import numpy as np
import torch
import torchcfm
from safetensors.torch import save_file
from torch.utils.data import BatchSampler, DistributedSampler
from torchcfm.models.unet import UNetModel

torch.set_num_threads(1)

IMAGE = (3, 32, 32)
TRAINING, HELD_OUT, SAMPLES = range(3)
MATCHERS = {
    "otcfm": torchcfm.ExactOptimalTransportConditionalFlowMatcher,
    "icfm": torchcfm.ConditionalFlowMatcher,
    "fm": torchcfm.TargetConditionalFlowMatcher,
    "si": torchcfm.VariancePreservingConditionalFlowMatcher,
}


def small_unet(dropout=0):
    return UNetModel(IMAGE, 32, 1, attention_resolutions="8", num_head_channels=64, dropout=dropout)


def full_unet():
    """With the arguments of the reference's training script."""
    return UNetModel(
        dim=IMAGE,
        num_res_blocks=2,
        num_channels=128,
        channel_mult=[1, 2, 2, 2],
        num_heads=4,
        num_head_channels=64,
        attention_resolutions="16",
        dropout=0.1,
    )


def stir(net, path):
    """Saves the net with no weight left at 0 or 1, where it would hide mistakes behind it."""
    with torch.no_grad():
        for weight in net.parameters():
            weight += torch.randn_like(weight) * 0.3 / weight[0].numel() ** 0.5
    save_file(net.state_dict(), path)
    return net.eval()


def seed_for(draws, seed, index):
    return (3 * seed + draws + 1) * 0x9E3779B9 % 2**32 + index


def draw_targets(model, images):
    """torchcfm's t, x and velocity, with its random numbers drawn in the worker's order."""
    noise, t = torch.randn_like(images), torch.rand(len(images))
    matcher = MATCHERS[model]()
    # fm starts from this noise, and the others multiply it by 0.
    matcher.sample_noise_like = lambda _: noise

    def draw_from_plan(plan, size, **_):
        rows = torch.randint(size, (size,)).numpy()
        assert np.count_nonzero(plan > 1e-9) == size
        return rows, plan.argmax(1)[rows]

    with mock.patch.object(torchcfm.OTPlanSampler, "sample_map", side_effect=draw_from_plan):
        return matcher.sample_location_and_conditional_flow(noise, images, t)


def flow_loss(net, model, images):
    t, x, velocity = draw_targets(model, images)
    return (net(t, x) - velocity).square().mean()


def to_images(records):
    return torch.from_numpy(records[:, 1:]).reshape(-1, *IMAGE) / 127.5 - 1


def endless_batches(size, batch_size, seed):
    sampler = DistributedSampler(range(size), num_replicas=1, rank=0, seed=seed)
    for epoch in count():
        sampler.set_epoch(epoch)
        yield from BatchSampler(sampler, batch_size, drop_last=True)


def train(net, records, *, model, ranks, steps, batch_size, lr, warmup, grad_clip, ema_decay, seed):
    """Plays every rank. Returns the averaged net, and each step's loss and gradient norm."""
    average, losses, norms = copy.deepcopy(net), [], []
    optimizer = torch.optim.Adam(net.parameters(), lr=lr)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda n: min(n, warmup) / warmup)
    for step, batch in enumerate(islice(endless_batches(len(records), batch_size, seed), steps)):
        optimizer.zero_grad()
        loss = 0
        for rank in range(ranks):
            torch.manual_seed(seed_for(TRAINING, seed, step * ranks + rank))
            images = to_images(records[batch[rank::ranks]])
            images = torch.where(torch.rand(len(images), 1, 1, 1) < 0.5, images.flip(3), images)
            loss += flow_loss(net, model, images) * len(images) / batch_size
        loss.backward()
        losses.append(loss.item())
        norms.append(torch.nn.utils.clip_grad_norm_(net.parameters(), grad_clip).item())
        optimizer.step()
        schedule.step()
        for mean, weight in zip(average.parameters(), net.parameters(), strict=True):
            mean.data = ema_decay * mean.data + (1 - ema_decay) * weight.data
    return average, losses, norms


@torch.no_grad()
def held_out_loss(net, model, records):
    """Of one batch."""
    torch.manual_seed(seed_for(HELD_OUT, 0, 0))
    return flow_loss(net, model, to_images(records)).item()


def starting_noise(number, seed=0):
    generators = (torch.Generator().manual_seed(seed_for(SAMPLES, seed, i)) for i in range(number))
    return torch.stack([torch.randn(IMAGE, generator=generator) for generator in generators])


def to_pixels(images):
    return (images * 127.5 + 128).clamp(0, 255).to(torch.uint8)


@torch.no_grad()
def euler_pixels(net, number, steps, seed=0):
    x = starting_noise(number, seed)
    for step in range(steps):
        x = x + net(torch.tensor(step / steps), x) / steps
    return to_pixels(x)


class FeatureNetwork(torch.nn.Module):
    """Called like the standard Inception network, and like it gives classes unless told not to."""

    def __init__(self, features):
        super().__init__()
        self.conv = torch.nn.Conv2d(3, features, 8, stride=8)

    def forward(self, img, return_features: bool = False):
        features = self.conv(img / 16 - 8).relu().mean((2, 3))
        return features if return_features else features.softmax(1)
