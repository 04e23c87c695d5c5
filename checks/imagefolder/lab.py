"""Datasets as a torchvision user has them. Nothing here knows of queuesvc."""

import torch
from torchvision import datasets, transforms
from torchvision.transforms import v2

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


def classic(root):
    steps = [
        transforms.RandomResizedCrop(64),
        transforms.RandomHorizontalFlip(),
        transforms.ColorJitter(0.4, 0.4, 0.4, 0.1),
        transforms.ToTensor(),
        transforms.Normalize(MEAN, STD),
        transforms.RandomErasing(0.5, value="random"),
    ]
    return datasets.ImageFolder(root, transforms.Compose(steps))


def modern(root):
    return datasets.ImageFolder(root, v2.Compose([v2.ToImage(), v2.RandomResizedCrop(64), v2.TrivialAugmentWide()]))


def plain(root):
    steps = [v2.Resize(72), v2.CenterCrop(64), v2.ToImage(), v2.ToDtype(torch.float32, True), v2.Normalize(MEAN, STD)]
    return datasets.ImageFolder(root, v2.Compose(steps))
