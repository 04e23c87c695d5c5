"""torchvision's COCO datasets against torch's own loader."""

import json

import pytest
from PIL import Image, ImageOps

from support.image_files import exif, photo
from support.pytorch import DataLoader, described, torch

from torchvision import datasets, transforms as v1  # isort: skip
from torchvision.transforms import v2  # isort: skip

data = torch.utils.data
wrapped = datasets.wrap_dataset_for_transforms_v2
pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")  # pycocotools'


@pytest.fixture(scope="module")
def coco(tmp_path_factory):
    """Makes datasets of pictures in several forms, with ids out of order, a crowd, and one picture without objects."""
    root = tmp_path_factory.mktemp("coco")
    colour = Image.fromarray(photo(61, 83))
    pictures = {
        "colour.jpg": (colour, {}),
        "gray.jpg": (colour.convert("L"), {}),
        "cmyk.jpg": (colour.convert("CMYK"), {}),
        "turned.jpg": (Image.fromarray(photo(90, 50)), {"exif": b"Exif\0\0" + exif(6).removeprefix(b"Exif\0\0")}),
        "palette.png": (colour.convert("P"), {"transparency": 3}),
    }
    images, annotations = [], []
    for number, (name, (picture, options)) in enumerate(pictures.items()):
        picture.save(root / name, **options)
        images.append({"id": 50 - 7 * number, "file_name": name, "width": picture.width, "height": picture.height})
        crowd = {"size": [picture.height, picture.width], "counts": [99, 9, picture.width * picture.height - 108]}
        for place in range(number):
            polygon = [[5 + place, 6, 30.5, 8, 20, 40 - number]]
            annotations.append(
                {"id": len(annotations), "image_id": images[-1]["id"], "category_id": 3 + place, "area": 9.5}
                | {"bbox": [5 + place, 6, 25.5, 34 - number], "iscrowd": int(place == 2), "caption": f"{name} {place}"}
                | {"segmentation": crowd if place == 2 else polygon}
            )
    (root / "all.json").write_text(json.dumps({"images": images, "annotations": annotations}))
    return lambda kind=datasets.CocoDetection, **options: kind(root, root / "all.json", **options)


def items(loader):
    """With the attributes of any boxes, which `described` does not cover."""
    batches = list(loader)
    targets = [item[1] for batch in batches for item in batch]
    return described(batches), [vars(each["boxes"]) for each in targets if isinstance(each, dict) and "boxes" in each]


def upright(image, target):
    return [ImageOps.exif_transpose(image), len(target)]


def with_an_extra(image, target):
    return image, target, "extra"


FIXED = v2.Compose([v2.ToImage(), v2.Resize(40), v2.RandomHorizontalFlip(1), v2.ToDtype(torch.float32, scale=True)])
CROP = v1.Compose([v1.CenterCrop(32), v1.RandomInvert(1), v1.ToTensor()])
CASES = {
    "bare": (lambda coco: coco(), [], "Its targets are made by its own code"),
    "transform": (lambda coco: coco(transform=CROP, target_transform=len), ["center_crop"], "as Python: RandomInvert"),
    "captions": (lambda coco: coco(datasets.CocoCaptions, transform=CROP), ["center_crop"], "In place of: CenterCrop"),
    "python first": (lambda coco: coco(transform=ImageOps.exif_transpose), [], "first transform, exif_transpose, has"),
    "joint": (lambda coco: coco(transforms=upright), [], "take the image and the target together"),
    "wrapped": (lambda coco: wrapped(coco()), [], "WrappedCocoDetection is translated"),
    "wrapped, joint": (lambda coco: wrapped(coco(transforms=FIXED), "all"), [], "the image and the target together"),
    "wrapped, three values": (lambda coco: wrapped(coco(transforms=with_an_extra)), [], "together"),
    "wrapped, transform": (lambda coco: wrapped(coco(transform=CROP), ["boxes", "masks"]), [], "untransformed image"),
    "wrapped captions": (lambda coco: wrapped(coco(datasets.CocoCaptions)), [], "WrappedCocoCaptions is translated"),
    "subset": (lambda coco: data.Subset(wrapped(coco()) + coco(), [9, 1, 0, 7]), [], "its 5 records"),
}


@pytest.mark.parametrize("case", CASES)
def test_items_are_torchvisions(coco, monkeypatch, case):
    make, steps, explanation = CASES[case]
    dataset = make(coco)
    expected = items(data.DataLoader(dataset, 2, collate_fn=list))
    loader = DataLoader(dataset, 2, collate_fn=list)
    assert [step["op"] for step in loader.native_steps] == steps
    assert explanation in loader.explain()
    monkeypatch.setattr(datasets.CocoDetection, "_load_image", None)
    assert items(loader) == expected


def test_workers_make_the_same_draws_as_without_translation(coco):
    random_steps = [v2.RandomPhotometricDistort(), v2.RandomZoomOut(), v2.RandomHorizontalFlip(), v2.ToImage()]
    dataset = wrapped(coco(transforms=v2.Compose(random_steps)), ["boxes", "masks", "labels", "image_id"])

    def epoch(**options):
        generator = torch.Generator().manual_seed(3)
        with DataLoader(dataset, 2, shuffle=True, collate_fn=list, generator=generator, **options) as loader:
            return items(loader)

    assert epoch(num_workers=1) == epoch(translate=False)


def test_only_transforms_counts_as_in_torchvision(coco):
    dataset = coco(transform=v1.CenterCrop(9))
    dataset.transform = v1.CenterCrop(20)
    assert {image.size for image, _ in DataLoader(dataset, None)} == {dataset[0][0].size} == {(9, 9)}


def test_what_is_in_doubt_runs_as_it_is(coco):
    class CocoDetection(datasets.CocoDetection):  # The name that torchvision's own reference scripts give theirs.
        def _load_image(self, id):
            return super()._load_image(id).rotate(180)

    own_images, late = coco(), wrapped(coco())
    own_images._load_image = lambda id: Image.new("RGB", (id, 4))
    late._dataset.transforms = lambda image, target: (image.rotate(180), target)
    for dataset, reason in [
        (coco(CocoDetection), "it is a subclass of CocoDetection"),
        (wrapped(coco(CocoDetection)), "the dataset that it wraps is a subclass"),
        (own_images, "a _load_image of its own"),
        (late, "transforms after it was wrapped"),
    ]:
        loader = DataLoader(dataset, 2, collate_fn=list)
        assert reason in loader.explain()
        assert items(loader) == items(data.DataLoader(dataset, 2, collate_fn=list))


def test_a_missing_picture_raises_the_datasets_own_error(coco):
    dataset = coco()
    dataset.coco.imgs[50]["file_name"] = "gone.jpg"
    with pytest.raises(FileNotFoundError, match=r"gone\.jpg"):
        list(DataLoader(wrapped(dataset), 2, collate_fn=list))
    del dataset.coco.imgs[50]["file_name"]
    assert "do not all have a file_name" in DataLoader(dataset).explain()
