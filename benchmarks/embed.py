"""Embed a folder of photos with a pretrained network, as an input of `trainer.py`.

    python benchmarks/embed.py PHOTOS OUT.npz [--network NAME] [--side PIXELS]

PHOTOS has ``train`` and ``test``, each with a folder for each class. Photos are made square.
"""

import argparse
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image

BATCH = 64


def embed(network: torch.nn.Module, paths: list[Path], side: int) -> np.ndarray:
    config = timm.data.resolve_model_data_config(network)
    mean, std = (torch.tensor(config[key])[:, None, None] for key in ("mean", "std"))
    vectors = np.empty((len(paths), network.num_features), np.float32)
    for start in range(0, len(paths), BATCH):
        photos = [Image.open(path).convert("RGB") for path in paths[start : start + BATCH]]
        pixels = np.stack([photo.resize((side, side), Image.BICUBIC) for photo in photos])
        batch = (torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255 - mean) / std
        with torch.inference_mode():
            vectors[start : start + BATCH] = network(batch).numpy()
    return vectors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--network", default="resnet18.a1_in1k")
    parser.add_argument("--side", type=int, default=224)
    args = parser.parse_args()
    sized = {"img_size": args.side} if args.network.startswith("vit") else {}
    network = timm.create_model(args.network, pretrained=True, num_classes=0, **sized)
    network = network.eval().to(memory_format=torch.channels_last)
    arrays = {}
    for split in ("train", "test"):
        paths = sorted(path for path in (args.photos / split).rglob("*") if path.is_file())
        arrays[f"y_{split}"] = [path.relative_to(args.photos / split).parts[0] for path in paths]
        arrays[f"x_{split}"] = embed(network, paths, args.side)
    np.savez(args.out, **arrays)


if __name__ == "__main__":
    main()
