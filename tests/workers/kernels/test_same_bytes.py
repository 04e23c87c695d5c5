"""The bytes of every kernel are pinned. Changing one means a new pixel version."""

import hashlib
import os
import subprocess
import sys

import pytest

from support.transforms.pixel_checks import noise, samples

PINNED = [
    ({"op": "resize", "size": [50, 70]}, "96a79d7f3531"),
    ({"op": "resize", "size": [5, 4]}, "8b8dc207c204"),
    ({"op": "random_resized_crop", "size": 40}, "baf5a3d35b26"),
    ({"op": "random_resized_crop", "size": 40, "interpolation": "bicubic"}, "932e18566333"),
    ({"op": "random_resized_crop", "size": 40, "interpolation": "lanczos"}, "2f4f2b20a3ff"),
    ({"op": "rotate", "degrees": 180, "interpolation": "bicubic"}, "01053483c622"),
    ({"op": "rotate", "degrees": 180, "interpolation": "bilinear"}, "04af040c7e96"),
    ({"op": "color_jitter", "brightness": 0.4, "contrast": 0.4, "saturation": 0.4, "hue": 0.5}, "0b4a897bc597"),
    ({"op": "grayscale"}, "28e7c54faf00"),
    ({"op": "gaussian_blur", "kernel_size": 9}, "5bdba571a347"),
    ({"op": "rand_augment"}, "4b768c08b2e8"),
    ({"op": "trivial_augment"}, "73ea1aadf3bd"),
    ({"op": "random_erasing", "value": "random"}, "2a1af55325bb"),
    ({"op": "hsv", "hue": 0.5}, "d6e17df657c1"),
    ({"op": "photometric_distort"}, "5879ab02478c"),
    ({"op": "random_affine", "degrees": 0, "scale": [0.3, 3], "interpolation": "bilinear"}, "f91026a89910"),
    ({"op": "random_perspective", "p": 1, "interpolation": ["nearest", "bilinear", "bicubic"]}, "2d8321a85234"),
]


def digest(step):
    pixels = noise(83, 91, 3) // 2 + 40
    return hashlib.sha256(b"".join(sample.array.tobytes() for sample in samples([step], pixels, 64))).hexdigest()[:12]


@pytest.mark.parametrize(("step", "expected"), PINNED, ids=[step["op"] for step, _ in PINNED])
def test_pinned(step, expected):
    assert digest(step) == expected


def test_a_cpu_with_no_extensions_gives_the_same_bytes():
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", f"{__file__}::test_pinned"]
    result = subprocess.run(command, env=os.environ | {"NUMBA_CPU_NAME": "generic"}, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
