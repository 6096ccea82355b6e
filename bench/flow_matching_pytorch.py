"""worker_ddp's training step under PyTorch DDP, from torchcfm's parts, as fast as eager mode goes.

The images are in memory, Adam is fused, the average takes one call, and gradients live in DDP's
buckets. bench/flow_matching.py runs it.
"""

import argparse
import time

import torch
import torch.distributed as dist
from torchcfm import ExactOptimalTransportConditionalFlowMatcher
from torchcfm.models.unet import UNetModel

PRESETS = {
    "small": {"num_channels": 32, "num_res_blocks": 1, "attention_resolutions": "8", "dropout": 0},
    "full": {
        "num_channels": 128,
        "num_res_blocks": 2,
        "attention_resolutions": "16",
        "dropout": 0.1,
    },
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preset", choices=PRESETS, required=True)
    parser.add_argument("--dtype", choices=["fp32", "bf16"], required=True)
    for count in ("--batch-size", "--total-steps", "--log-interval"):
        parser.add_argument(count, type=int, required=True)
    parser.add_argument("--channels-last", action="store_true")
    options = parser.parse_args()

    dist.init_process_group("gloo")
    layout = torch.channels_last if options.channels_last else torch.contiguous_format
    net = UNetModel((3, 32, 32), num_head_channels=64, **PRESETS[options.preset])
    net.to(memory_format=layout)
    weights = list(net.parameters())
    average = [weight.detach().clone() for weight in weights]
    replica = torch.nn.parallel.DistributedDataParallel(net, gradient_as_bucket_view=True)
    optimizer = torch.optim.Adam(weights, lr=2e-4, fused=True)
    matcher = ExactOptimalTransportConditionalFlowMatcher()
    data = torch.rand(3200, 3, 32, 32) * 2 - 1
    share = options.batch_size // dist.get_world_size()

    start = time.perf_counter()
    for step in range(1, options.total_steps + 1):
        images = data[torch.randint(len(data), (share,))]
        images = torch.where(torch.rand(share, 1, 1, 1) < 0.5, images.flip(3), images)
        t, x, velocity = matcher.sample_location_and_conditional_flow(
            torch.randn_like(images), images
        )
        with torch.autocast("cpu", torch.bfloat16, enabled=options.dtype == "bf16"):
            predicted = replica(t, x.contiguous(memory_format=layout))
        torch.nn.functional.mse_loss(predicted.float(), velocity).backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        with torch.no_grad():
            torch._foreach_lerp_(average, weights, 1e-4)
        if step % options.log_interval == 0 and dist.get_rank() == 0:
            rate = options.log_interval / (time.perf_counter() - start)
            print(f"step {step}: {rate:.3f} steps/s")
            start = time.perf_counter()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
