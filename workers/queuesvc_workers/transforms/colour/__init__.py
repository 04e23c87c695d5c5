"""The colour and auto-augment steps."""

from queuesvc_workers.transforms.base import Step
from queuesvc_workers.transforms.colour import auto_augment, blur, erasing, jitter

STEPS: dict[str, type[Step]] = {
    "color_jitter": jitter.ColorJitter,
    "grayscale": jitter.Grayscale,
    "gaussian_blur": blur.GaussianBlur,
    "solarize": jitter.Solarize,
    "rand_augment": auto_augment.RandAugment,
    "trivial_augment": auto_augment.TrivialAugment,
    "random_erasing": erasing.RandomErasing,
}
