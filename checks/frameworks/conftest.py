import numpy as np
import pytest
from PIL import Image

import queuesvc

CLASSES = 3


@pytest.fixture(scope="session", autouse=True)
def private_environment(tmp_path_factory):
    """The frameworks stay on the CPU, off the network and out of the user's folders."""
    home = tmp_path_factory.mktemp("home")
    settings = {"JAX_PLATFORMS": "cpu", "KERAS_BACKEND": "jax", "HF_HUB_OFFLINE": "1"}
    with pytest.MonkeyPatch.context() as patch:
        for name, value in settings.items():
            patch.setenv(name, value)
        for name in ("KERAS_HOME", "HF_HOME", "QUEUESVC_CACHE_DIR"):
            patch.setenv(name, str(home / name))
        patch.chdir(home)
        yield


@pytest.fixture(scope="session")
def address(tmp_path_factory, private_environment):
    """45 training and 15 validation pictures of noise, tinted red, green or blue by class."""
    root, rng = tmp_path_factory.mktemp("data"), np.random.RandomState(0)
    for split, per_class in (("train", 15), ("val", 5)):
        for label in range(CLASSES):
            (root / split / f"class{label}").mkdir(parents=True)
            for number in range(per_class):
                pixels = rng.randint(0, 160, (24, 24, 3), np.uint8)
                pixels[..., label] += 90
                Image.fromarray(pixels).save(root / split / f"class{label}" / f"{number}.png")
    with queuesvc.serve(root, size=8, workers=1) as daemon:
        yield daemon.address


@pytest.fixture(scope="session")
def client(address):
    with queuesvc.connect(address) as client:
        yield client
