"""Trains ResNets on the GPU, and reports their rate as a share of that on a resident batch."""

import argparse
import gc
import itertools
import tempfile
import time

import torch
import torchvision
from loaders import own_pipeline
from recipes import replicate

from headrace_torch import PipelineDataset

BATCH, STEPS, WARM_UP = 256, 100, 20


def images_per_second(model, batches):
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for step, (images, labels) in enumerate(itertools.islice(batches, WARM_UP + STEPS)):
        if step == WARM_UP // 2:
            gc.collect()  # or the imports' objects would cause one, of 0.2 s, in either timing
        if step == WARM_UP:
            start = time.perf_counter()
        with torch.autocast("cuda", torch.bfloat16):
            loss = torch.nn.functional.cross_entropy(model(images), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        torch.cuda.current_stream().synchronize()
    return STEPS * BATCH / (time.perf_counter() - start)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    source = parser.parse_args().folder
    torch.backends.cudnn.benchmark = True
    with tempfile.TemporaryDirectory() as folder:
        replicate(source, folder, 32 * BATCH)
        case = argparse.Namespace(
            folder=folder, recipe="train", batch=BATCH, gpu=True, threads=None, depth=None, shards=1
        )
        dataset = PipelineDataset(own_pipeline(case), device="cuda")
        print("| model | resident batch, images/s | fed by Headrace | share |\n|---|---|---|---|")
        for name in ("resnet18", "resnet50"):
            model = torchvision.models.get_model(name).to("cuda", memory_format=torch.channels_last)
            resident = images_per_second(model, itertools.repeat(dataset.peek()))
            fed = images_per_second(model, itertools.chain.from_iterable(itertools.repeat(dataset)))
            print(f"| {name} | {resident:,.0f} | {fed:,.0f} | {fed / resident:.1%} |", flush=True)


if __name__ == "__main__":
    main()
