"""Translated datasets and transforms against the originals. Most run without workers, through the same code."""

import random

import numpy as np
import psutil
import pytest
from PIL import Image, ImageFile

from support.image_files import exif, photo
from support.pytorch import DataLoader, described, torch

import timm.data  # isort: skip
from timm.data import auto_augment  # isort: skip
from timm.data.transforms import RandomResizedCropAndInterpolation  # isort: skip
from torchvision import datasets, transforms as v1  # isort: skip
from torchvision.transforms import v2  # isort: skip

data = torch.utils.data
Mode = v1.InterpolationMode
MEAN, STD = [0.485, 0.456, 0.406], [0.25] * 3
pytestmark = pytest.mark.filterwarnings("ignore:The transform `ToTensor")


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Colour, gray, CMYK, turned, transparent, palette and 16-bit pictures, in several formats."""
    root = tmp_path_factory.mktemp("pictures")
    colour = Image.fromarray(photo(61, 83))
    pictures = {
        "b/colour.jpg": (colour, {}),
        "b/gray.jpg": (colour.convert("L"), {}),
        "b/cmyk.jpg": (colour.convert("CMYK"), {}),
        "b/turned.jpg": (
            Image.fromarray(photo(90, 50, seed=1)),
            {"exif": b"Exif\0\0" + exif(6).removeprefix(b"Exif\0\0")},
        ),
        "a10/alpha.png": (Image.fromarray(photo(40, 40, 4)), {}),
        "a10/palette.png": (colour.convert("P"), {}),
        "a9/deep.png": (Image.fromarray(photo(45, 64)[..., 0].astype(np.uint16) * 2), {}),
        "a9/other.bmp": (colour, {}),
    }
    for name, (picture, options) in pictures.items():
        (root / name).parent.mkdir(exist_ok=True)
        picture.save(root / name, **options)
    return root


def made_up(kind, images, transform):
    dataset = kind.__new__(kind)
    vars(dataset).update(data=images, targets=[*range(len(images))], transform=transform, target_transform=None)
    return dataset


def cifar(transform, count=6):
    return made_up(datasets.CIFAR10, np.stack([photo(32, 32, seed=n) for n in range(count)]), transform)


def mnist(transform):
    return made_up(datasets.MNIST, torch.from_numpy(cifar(None).data[:, :28, :28, 0].copy()), transform)


@pytest.fixture
def native_only(monkeypatch):
    """Gives a loader's batches, and fails if it asks the dataset for an item."""

    def batches(loader):
        with monkeypatch.context() as patch:
            for kind in (datasets.ImageFolder, datasets.CIFAR10, datasets.MNIST, timm.data.ImageDataset):
                patch.setattr(kind, "__getitem__", None)
            return list(loader)

    return batches


def assert_close(ours, theirs, level):
    """The same types, and values within two gray levels. `level` is one of those in a float image."""
    assert type(ours) is type(theirs)
    if isinstance(ours, list | tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_close(*pair, level)
    elif isinstance(ours, int) or getattr(ours, "dtype", None) is torch.int64:
        assert described(ours) == described(theirs)
    else:
        ours, theirs = np.asarray(ours), np.asarray(theirs)
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        assert np.abs(ours.astype(float) - theirs).max() <= 2.001 * (level if ours.dtype.kind == "f" else 1)


def fixed(t):
    """Lists of transforms that draw nothing, or always the same."""
    to_float = [t.PILToTensor(), t.ConvertImageDtype(torch.float32)]
    return [
        [t.Resize(32)],
        [t.Resize(24, max_size=30), t.PILToTensor()],
        [t.Resize((20, 30), Mode.BICUBIC), t.ToTensor()],
        [t.Resize((70, 100), Mode.NEAREST), t.CenterCrop((75, 31))],
        [t.Resize([36]), t.CenterCrop(32), t.ToTensor(), t.Normalize(MEAN, STD), t.RandomHorizontalFlip(1)],
        [t.Pad((1, 2, 3, 4), fill=(9, 8, 7)), t.Pad([5, 2], padding_mode="reflect"), t.RandomVerticalFlip(1)],
        [t.CenterCrop(20), t.RandomCrop((26, 24), padding=(1, 2, 3, 4), fill=7)],
        [t.PILToTensor(), t.Resize((25, 25), antialias=False)],
        [t.PILToTensor(), t.Pad(2, fill=50)],
        [*to_float, t.Resize((25, 25), antialias=True), t.Pad(2), t.Normalize([0.5], [0.25])],
        [t.RandomRotation((30, 30), Mode.BILINEAR, expand=True, fill=99)],
        [t.RandomRotation((-20, -20), center=(3, 9))],
        [t.Grayscale(), t.ToTensor()],
        [t.Grayscale(3), t.RandomSolarize(100, p=1)],
        [t.RandomApply([t.GaussianBlur((5, 3), 1.5)], p=1), t.RandomApply([t.RandomVerticalFlip(1)], p=0)],
        [t.Compose([t.ColorJitter(contrast=(1.3, 1.3))]), t.ColorJitter(saturation=(0.5, 0.5))],
    ]


FIXED = [*fixed(v1), *fixed(v2)]
FIXED += [
    [v2.ToImage(), v2.Resize((20, 20)), v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)],
    [v2.ToImage(), v2.ToDtype(torch.uint8, scale=True), v2.CenterCrop(9), v2.ToPureTensor()],
    timm.data.create_transform(32, interpolation="bicubic", std=STD).transforms,
]


@pytest.mark.parametrize("transforms", FIXED, ids=lambda each: "-".join(type(t).__name__ for t in each))
def test_fixed_transforms_agree_within_two_levels(root, native_only, transforms):
    dataset = datasets.ImageFolder(root, v1.Compose(transforms))
    loader = DataLoader(dataset, 3, collate_fn=list)
    assert "Python" not in loader.explain()
    level = 4 / 255 if any("Normalize" in type(each).__name__ for each in transforms) else 1 / 255
    assert_close(native_only(loader), list(data.DataLoader(dataset, 3, collate_fn=list)), level)


@pytest.mark.parametrize("first", [v1.CenterCrop(30), v1.Grayscale()], ids=["rgb", "gray"])
@pytest.mark.parametrize("python", [[], [v1.RandomInvert(1)]], ids=["leading", "behind-python"])
@pytest.mark.parametrize("to_float", [[v1.ToTensor()], [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]])
def test_conversion_to_normalised_floats_is_exact(native_only, first, python, to_float):
    normalize = v2.Normalize([0.4], [0.3]) if isinstance(first, v1.Grayscale) else v2.Normalize(MEAN, [0.2, 0.3, 0.7])
    dataset = cifar(v1.Compose([first, *python, *to_float, normalize]), 2)
    for options in ({"batch_size": 2}, {"collate_fn": list}):
        assert described(native_only(DataLoader(dataset, **options))) == described(
            [*data.DataLoader(dataset, **options)]
        )


def random_ones(t):
    return [
        t.RandomResizedCrop(16, scale=(0.3, 0.8), ratio=(0.5, 1)),
        t.RandomCrop((16, 36), padding=(0, 6), pad_if_needed=True),
        t.RandomHorizontalFlip(0.2),
        t.RandomRotation((10, 80)),
        t.ColorJitter(0.6, 0.2, 0.5, 0.2),
        t.RandomApply([t.GaussianBlur(5, (0.3, 3))], p=0.7),
        t.RandomGrayscale(0.3),
        t.RandAugment(magnitude=15),
        t.TrivialAugmentWide(),
        t.Compose([t.ToTensor(), t.Normalize(MEAN, STD), t.RandomErasing(0.8, (0.1, 0.4), value="random")]),
    ]


@pytest.mark.parametrize(
    "transform",
    [*random_ones(v1), *random_ones(v2)[:3], random_ones(v2)[-1], RandomResizedCropAndInterpolation(16, (0.2, 0.6))],
    ids=lambda each: type(each).__name__,
)
def test_random_transforms_have_the_same_distribution(native_only, transform):
    """On a picture whose red and green are its coordinates, so that a crop's place and size show in its values."""
    rows, columns = np.mgrid[:32, :32] * 8
    picture = np.stack([rows, columns, photo(32, 32)[..., 0]], axis=2).astype(np.uint8)
    is_tensor = type(transform).__name__ == "Compose"
    dataset = made_up(datasets.CIFAR10, picture[None], v1.Compose([transform, *[v1.ToTensor()][is_tensor:]]))
    count = 500

    def statistics(images):
        edges = (images[..., 1:] - images[..., :-1]).abs()
        return torch.cat([images.mean((2, 3)), images.std((2, 3)), images[:, :, 3, 3], edges.mean((2, 3))], 1).numpy()

    torch.manual_seed(0)
    random.seed(0)
    ours = statistics(native_only(DataLoader(dataset, count, sampler=[0] * count))[0][0])
    theirs = statistics(next(iter(data.DataLoader(dataset, count, sampler=[0] * count)))[0])
    for one, other in zip(ours.T, theirs.T, strict=True):
        # Kolmogorov and Smirnov's distance, with half a gray level of slack.
        for a, b in ((one, other), (other, one)):
            assert (np.searchsorted(np.sort(a), a - 0.002) - np.searchsorted(np.sort(b), a)).max() / count < 0.125


@pytest.mark.parametrize("interpolation", [Image.BICUBIC, (Image.BILINEAR, Image.NEAREST)], ids=["bicubic", "random"])
@pytest.mark.parametrize("kind", [auto_augment.RandAugment, auto_augment.AutoAugment])
def test_timms_policies_keep_their_draws_and_warp_with_built_in_code(monkeypatch, kind, interpolation):
    options = {"interpolation": interpolation, "img_mean": (124, 116, 104), "translate_const": 9, "magnitude_std": 2}
    ops = [auto_augment.AugmentOp(name, 0.9, 6, options) for name in auto_augment.NAME_TO_OP]
    policy = kind(ops, 1) if kind is auto_augment.RandAugment else kind([[op] for op in ops])
    dataset, functions = cifar(v1.Compose([v1.CenterCrop((30, 25)), policy])), [op.aug_fn for op in ops]

    def images(translate):
        torch.manual_seed(0)
        loader = DataLoader(dataset, 300, sampler=[*range(6)] * 50, collate_fn=list, translate=translate)
        assert ("shifts with built-in code" in loader.explain()) == translate
        return list(loader)

    theirs, original, filters = images(False), Image.Image.transform, set()
    monkeypatch.setattr(Image.Image, "transform", lambda *all, **named: filters.add(all[4]) or original(*all, **named))
    assert_close(images(True), theirs, None)
    assert filters <= {Image.NEAREST}
    assert [op.aug_fn for op in ops] == functions


class Mine(v1.Resize):
    pass


@pytest.mark.parametrize(
    ("transforms", "steps", "reason"),
    [
        ([v1.CenterCrop(20), Mine(9), v1.ToTensor()], ["center_crop"], "Mine has no built-in step"),
        ([v1.ToTensor(), v1.Resize((9, 9), Mode.NEAREST)], ["normalize"], "interpolates tensors"),
        ([v1.ToTensor(), v1.Normalize(MEAN, STD), v1.CenterCrop(99)], ["normalize"], "for a normalised tensor"),
        ([v1.ToTensor(), v1.Pad(2, fill=1)], ["normalize"], "has a fill"),
        ([v1.CenterCrop(20), v1.Pad(-2), v1.ToTensor()], ["center_crop"], "does not take"),
        ([v2.ToImage(), v2.ToDtype(torch.float32)], [], "scale=True"),
        ([v1.Lambda(lambda image: image), v1.Resize(9)], [], "its first transform, Lambda, has no"),
    ],
)
def test_what_is_in_doubt_runs_as_it_is(root, transforms, steps, reason):
    dataset = datasets.ImageFolder(root, v1.Compose(transforms))
    loader = DataLoader(dataset, None)
    assert [step["op"] for step in loader.native_steps] == steps
    assert reason in loader.explain()
    assert_close(list(loader), list(data.DataLoader(dataset, None)), 1e-6)


def test_only_exact_datasets_are_translated(root):
    class Sub(datasets.ImageFolder):
        pass

    for loader, reason in [
        (DataLoader(Sub(root, v1.ToTensor())), "a subclass of ImageFolder"),
        (DataLoader(datasets.ImageFolder(root, v1.ToTensor(), loader=Image.open)), "a loader of its own"),
        (DataLoader(data.Subset(cifar(v1.ToTensor()), [True])), "Subset runs as Python"),
        (DataLoader(datasets.ImageFolder(root, v1.ToTensor()), translate=False), "translate=False"),
    ]:
        assert loader.native_steps == []
        assert reason in loader.explain()


def test_each_dataset_has_its_own_labels_also_inside_subsets_and_concatenations(root, native_only):
    transform = v1.Compose([v1.Resize((16, 16)), v1.Grayscale(3), v1.ToTensor()])
    folder = datasets.ImageFolder(root, transform, target_transform=lambda label: label + 10)
    folder.samples.reverse()
    members = [
        data.Subset(folder, torch.tensor([5, 0, 2])),
        timm.data.ImageDataset(str(root), transform=transform),
        cifar(transform),
        mnist(transform),
    ]
    for dataset in [*members, data.Subset(data.ConcatDataset(members), range(20, -1, -2))]:
        assert_close(native_only(DataLoader(dataset, 4)), list(data.DataLoader(dataset, 4)), 1 / 255)
    mixed = data.ConcatDataset([[(torch.ones(3, 16, 16), 7)], *members])
    assert_close(list(DataLoader(mixed, 4)), list(data.DataLoader(mixed, 4)), 1 / 255)


def test_a_bad_file_does_what_it_does_in_the_dataset(tmp_path, monkeypatch):
    (tmp_path / "a").mkdir()
    Image.fromarray(photo(200, 200)).save(path := tmp_path / "a" / "cut.jpg")
    path.write_bytes(path.read_bytes()[:-900])
    dataset = datasets.ImageFolder(tmp_path, v1.Compose([v1.CenterCrop(8), v1.ToTensor()]))
    with pytest.raises(OSError, match=r"(?s)truncated.*index 0"):
        list(DataLoader(dataset))
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    assert described(list(DataLoader(dataset))) == described(list(data.DataLoader(dataset)))


def test_spawned_workers_give_the_same_bytes_and_import_torch_only_when_it_is_needed(root):
    usual = [v1.RandomResizedCrop(24), v1.RandomHorizontalFlip(), v1.ToTensor(), v1.Normalize(MEAN, STD)]
    folder = datasets.ImageFolder(root, v1.Compose(usual))

    def has_torch():
        return any("libtorch" in each.path for p in psutil.Process().children(True) for each in p.memory_maps())

    def epochs(dataset, count):
        options = {"num_workers": count, "multiprocessing_context": "spawn"} if count else {}
        loaders.append(loader := DataLoader(dataset, 3, True, generator=torch.Generator(), **options))
        return described([list(loader), list(loader)])

    loaders = []
    try:
        for dataset in (folder, cifar(v1.Compose([v1.RandomCrop(32, 4), *usual[1:]]))):
            assert epochs(dataset, 1) == epochs(dataset, 0)
        assert not has_torch()
        folder.transform = v1.Compose([*usual, lambda image: image + torch.rand(1)])
        assert epochs(folder, 1) == epochs(folder, 0)
        assert has_torch()
    finally:
        for loader in loaders:
            loader.close()
