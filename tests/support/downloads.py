"""Small imitations of well-known downloads. Each gives its files, and the label that every picture has in each split.

A picture's file holds its own path, so a record shows which picture it is.
"""

import io
import zipfile
from typing import NamedTuple

import numpy as np

from support import record_files

WNIDS = ["n02000010", "n02000020", "n02000030"]


class Download(NamedTuple):
    side_files: dict
    splits: dict
    options: dict = {}  # noqa: RUF012

    @property
    def files(self):
        pictures = {path: path for split in self.splits.values() for path in split}
        return {
            name: data.encode() if isinstance(data, str) else data
            for name, data in (pictures | self.side_files).items()
        }


def write_files(root, files):
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data.encode() if isinstance(data, str) else data)
    return root


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def tarred(files):
    return record_files.tar([(name, data.encode() if isinstance(data, str) else data) for name, data in files.items()])


def served(sources):
    """For each split, the label of each picture."""
    return {
        name: {source.read(row).data.decode(): label for row, label in enumerate(source.labels.tolist())}
        for name, source in sources.items()
    }


def _lines(rows):
    return "".join(f"{row}\n" for row in rows)


def _stem(path):
    return path.rpartition("/")[2].rpartition(".")[0]


def _by_class(folder, classes, numbers, extension="jpg"):
    return {f"{folder}/{name}/{k}_{n}.{extension}": k for k, name in enumerate(classes) for n in numbers}


def _matlab(**variables):
    from scipy.io import savemat

    savemat(buffer := io.BytesIO(), variables)
    return buffer.getvalue()


def kaggle_imagenet():
    top = "ILSVRC/Data/CLS-LOC"
    train = _by_class(f"{top}/train", WNIDS, range(2), "JPEG")
    val = {f"{top}/val/ILSVRC2012_val_{n:08}.JPEG": k for n, k in enumerate([1, 2, 2, 0], 1)}
    test = {f"{top}/test/ILSVRC2012_test_{n:08}.JPEG": -1 for n in (1, 2)}

    def solution(pictures):
        rows = (f"{_stem(path)},{f'{WNIDS[k]} 5 6 70 80 ' * (1 + k % 2)}" for path, k in pictures.items())
        return _lines(["ImageId,PredictionString", *rows])

    side_files = {
        "LOC_train_solution.csv": solution(train),
        "LOC_val_solution.csv": solution(val),
        "LOC_sample_submission.csv": solution(dict.fromkeys(test, 0)),
        "LOC_synset_mapping.txt": _lines(f"{name} kind {k}, sort {k}" for k, name in enumerate(WNIDS)),
        "ILSVRC/ImageSets/CLS-LOC/val.txt": _lines(f"{_stem(path)} {n}" for n, path in enumerate(val, 1)),
        "ILSVRC/Annotations/CLS-LOC/val/ILSVRC2012_val_00000001.xml": "<annotation/>",
    }
    return Download(side_files, {"train": train, "val": val, "test": test})


def tiny_imagenet():
    train = {f"train/{name}/images/{name}_{n}.JPEG": k for k, name in enumerate(WNIDS) for n in range(2)}
    val = {f"val/images/val_{n}.JPEG": k for n, k in enumerate([2, 2, 1])}
    side_files = {
        "wnids.txt": _lines(reversed(WNIDS)),
        "words.txt": _lines(f"{name}\tsome kind, of thing" for name in WNIDS),
        "val/val_annotations.txt": _lines(f"{_stem(path)}.JPEG\t{WNIDS[k]}\t0\t9\t44\t62" for path, k in val.items()),
        **{f"train/{name}/{name}_boxes.txt": f"{name}_0.JPEG\t1\t2\t3\t4\n" for name in WNIDS},
    }
    return Download(side_files, {"train": train, "val": val, "test": {"test/images/test_0.JPEG": -1}})


def cub():
    classes = ["001.Auk", "002.Gull", "003.Tern"]
    train, test = _by_class("images", classes, (1, 2)), _by_class("images", classes, (3,))
    numbered = list(enumerate(sorted(train | test), 1))
    side_files = {
        "images.txt": _lines(f"{n} {path.removeprefix('images/')}" for n, path in numbered),
        "train_test_split.txt": _lines(f"{n} {int(path in train)}" for n, path in numbered),
        "image_class_labels.txt": _lines(f"{n} {(train | test)[path] + 1}" for n, path in numbered),
        "bounding_boxes.txt": _lines(f"{n} 1.0 2.0 30.0 40.0" for n, _ in numbered),
        "classes.txt": _lines(f"{k} {name}" for k, name in enumerate(classes, 1)),
        "parts/part_locs.txt": _lines(f"{n} {part} 0.0 0.0 0" for n, _ in numbered for part in (1, 2)),
        "attributes/certainties.txt": "1 not visible\n2 guessing\n",
        "README": "Birds",
    }
    return Download(side_files, {"train": train, "test": test})


def _celeba(folder):
    parts = {"train": range(1, 5), "val": (5, 6), "test": (7, 8)}
    splits = {split: {f"{folder}/{n:06}.jpg": n % 3 % 2 for n in numbers} for split, numbers in parts.items()}
    rows = [(path[-10:], code, 2 * k - 1) for code, split in enumerate(splits.values()) for path, k in split.items()]
    return splits, rows, {"label": "Smiling", "classes": [-1, 1]}


def celeba():
    splits, rows, options = _celeba("Img/img_align_celeba")
    attributes = (f"{name} -1 {smiling:2}  1" for name, _, smiling in rows)
    side_files = {
        "Anno/list_attr_celeba.txt": _lines([len(rows), "5_o_Clock_Shadow Smiling Young ", *attributes]),
        "Anno/identity_CelebA.txt": _lines(f"{name} 77" for name, *_ in rows),
        "Anno/list_bbox_celeba.txt": _lines([len(rows), "image_id x_1 y_1", *(f"{name}  3  4" for name, *_ in rows)]),
        "Eval/list_eval_partition.txt": _lines(f"{name} {code}" for name, code, _ in rows),
    }
    return Download(side_files, splits, options)


def celeba_from_kaggle():
    splits, rows, options = _celeba("img_align_celeba/img_align_celeba")
    side_files = {
        "list_attr_celeba.csv": _lines(["image_id,Bald,Smiling", *(f"{name},1,{value}" for name, _, value in rows)]),
        "list_eval_partition.csv": _lines(["image_id,partition", *(f"{name},{code}" for name, code, _ in rows)]),
    }
    return Download(side_files, splits, options)


def places():
    classes = ["a/attic", "c/canal/urban", "c/canal/natural", "c/cliff"]
    train = {f"data_256/{name}/{n:08}.jpg": k for k, name in enumerate(classes) for n in (1, 2)}
    val = {f"val_256/Places365_val_{n:08}.jpg": k for n, k in enumerate([3, 1, 0], 1)}
    side_files = {
        "categories_places365.txt": _lines(f"/{name} {k}" for k, name in enumerate(classes)),
        "places365_train_standard.txt": _lines(f"{path.removeprefix('data_256')} {k}" for path, k in train.items()),
        "places365_val.txt": _lines(f"{_stem(path)}.jpg {k}" for path, k in val.items()),
        "places365_test.txt": "Places365_test_00000001.jpg\n",
    }
    return Download(side_files, {"train": train, "val": val, "test": {"test_256/Places365_test_00000001.jpg": -1}})


def food101():
    classes = ["apple_pie", "ramen", "tacos"]
    splits = {"train": _by_class("images", classes, (1, 2)), "test": _by_class("images", classes, (3,))}
    side_files = {f"meta/{split}.txt": _lines(path[7:-4] for path in pictures) for split, pictures in splits.items()}
    others = {"meta/classes.txt": _lines(classes), "meta/train.json": '{"ramen": ["ramen/1_1"]}', "README.txt": "Food"}
    return Download(side_files | others, splits)


def dtd(fold=1):
    def splits_of(fold):
        names = enumerate(("train", "val", "test"), fold)
        return {split: _by_class("images", ["banded", "woven"], [n % 3]) for n, split in names}

    side_files = {
        f"labels/{split}{number}.txt": _lines(path.removeprefix("images/") for path in pictures)
        for number in range(1, 11)
        for split, pictures in splits_of(number if number < 10 else 2).items()
    }
    return Download(side_files, splits_of(fold))


def dtd_third_fold():
    return dtd(3)._replace(options={"split_file": "labels/*[a-z]3.txt"})


def mit_indoor():
    classes = ["bakery", "trainstation"]
    splits = {"train": _by_class("Images", classes, (1, 2)), "test": _by_class("Images", classes, (3,))}
    lists = {f"{split.title()}Images.txt": _lines(path[7:] for path in pictures) for split, pictures in splits.items()}
    return Download(lists | {"Images/bakery/unlisted.jpg": ""}, splits)


def stanford_dogs():
    classes = ["n02085620-Chihuahua", "n02085782-Japanese_spaniel"]
    splits = {"train": _by_class("Images", classes, (1, 2)), "test": _by_class("Images", classes, (3,))}

    def listing(pictures):
        paths = np.array([[path[7:]] for path in pictures], object)
        return _matlab(file_list=paths, labels=np.array([[k + 1] for k in pictures.values()], np.uint8))

    side_files = {f"{split}_list.mat": listing(pictures) for split, pictures in splits.items()}
    side_files["file_list.mat"] = listing(splits["train"] | splits["test"])
    return Download(side_files | {f"Annotation/{classes[0]}/0_1": "<annotation/>"}, splits)


def flowers():
    labels = [77, 77, 3, 3, 102, 102, 1]
    numbers = {"train": [5, 1, 3], "valid": [2, 7], "test": [4, 6]}
    side_files = {
        "imagelabels.mat": _matlab(labels=np.array([labels], np.uint8)),
        "setid.mat": _matlab(trnid=[numbers["train"]], valid=[numbers["valid"]], tstid=[numbers["test"]]),
    }
    splits = {split: {f"jpg/image_{n:05}.jpg": labels[n - 1] for n in ids} for split, ids in numbers.items()}
    return Download(side_files, splits)


def aircraft():
    variants = ["707-320", "Cessna 172", "F/A-18"]
    numbers = {"train": range(3), "val": range(3, 5), "test": range(5, 7)}
    splits = {split: {f"images/{n:07}.jpg": n % 3 for n in ids} for split, ids in numbers.items()}
    side_files = {"variants.txt": _lines(variants)}
    for split, pictures in (splits | {"trainval": splits["train"] | splits["val"]}).items():
        side_files[f"images_{split}.txt"] = _lines(map(_stem, pictures))
        side_files[f"images_variant_{split}.txt"] = _lines(f"{_stem(p)} {variants[k]}" for p, k in pictures.items())
        side_files[f"images_family_{split}.txt"] = _lines(f"{_stem(path)} Boeing 707" for path in pictures)
    return Download(side_files, splits, {"label_file": "images_variant_*.txt"})


def gtsrb_from_kaggle():
    train = {f"Train/{k}/{k:05}_{n}.png": k for k in (0, 2, 10) for n in (0, 1)}
    test = {f"Test/{n:05}.png": k for n, k in enumerate([10, 0, 2])}
    side_files = {
        f"{name}.csv": _lines(["Width,Height,ClassId,Path", *(f"30,31,{k},{path}" for path, k in pictures.items())])
        for name, pictures in {"Train": train, "Test": test, "Meta": {"Meta/0.png": 0}}.items()
    }
    return Download(side_files | {"Meta/0.png": ""}, {"train": train, "test": test}, {"classes": 43})


def gtsrb():
    train = {f"GTSRB/Final_Training/Images/{k:05}/0000{n}_00000.ppm": k for k in range(3) for n in (0, 1)}
    test = {f"GTSRB/Final_Test/Images/{n:05}.ppm": k for n, k in enumerate([2, 0, 1])}
    side_files = {
        "GT-final_test.csv": _lines(["Filename;Width;ClassId", *(f"{p[-9:]};30;{k}" for p, k in test.items())]),
        "GTSRB/Final_Test/Images/GT-final_test.test.csv": _lines(
            ["Filename;Width;Height", *(f"{p[-9:]};30;31" for p in test)]
        ),
        "GTSRB/Final_Training/Images/00000/GT-00000.csv": "Filename;Width;ClassId\n00000_00000.ppm;30;0\n",
    }
    return Download(side_files, {"train": train, "test": test})


def imagenette():
    splits = {"train": _by_class("train", WNIDS, (1, 2)), "val": _by_class("val", WNIDS, (3,))}
    rows = (f"{path},{WNIDS[0]},{WNIDS[1]},{split == 'val'}" for split in splits for path in splits[split])
    return Download({"noisy_imagenette.csv": _lines(["path,noisy_labels_0,noisy_labels_5,is_valid", *rows])}, splits)


def imagenet_a():
    side_files = {"README.txt": "Adversarial", "mapping.txt": _lines(f"{name} crane" for name in WNIDS)}
    pictures = {f"{WNIDS[2]}/0.1_a _ b_0.9.jpg": 2, f"{WNIDS[0]}/0.2_c.jpg": 0}
    return Download(side_files, {"train": pictures}, {"classes": "mapping.txt"})


def imagenet_v2():
    return Download({}, {"train": {f"{k}/a.jpeg": k for k in (0, 2, 10, 999)}}, {"classes": 1000})


def ham10000():
    pictures = {f"HAM10000_images_part_{1 + n % 2}/ISIC_{n:07}.jpg": n // 2 for n in range(4)}
    rows = (f"HAM_1,{_stem(path)},{('mel', 'nv')[k]},{('', 80.0)[k]}" for path, k in pictures.items())
    side_files = {"HAM10000_metadata.csv": _lines(["lesion_id,image_id,dx,age", *rows])}
    return Download(side_files, {"train": pictures}, {"label": "dx"})


def one_table_for_everything():
    splits = {"train": {"img/1.png": 0, "img/2.png": 1}, "holdout": {"img/3.png": 1}, "restval": {"img/4.png": 0}}
    rows = (
        f"{_stem(path)},{('cat', 'dog')[k]},{split.title()}" for split in splits for path, k in splits[split].items()
    )
    return Download({"meta.csv": _lines(["id,label,Split", *rows])}, splits)


def a_table_for_each_split():
    splits = {"train": {"img/1.png": 0, "img/2.png": 1}, "dev": {"img/3.png": 1}, "test": {"img/4.png": -1}}
    tables = {
        "train.csv": "file,label\n1.png,a\n2.png,b\n",
        "dev.csv": "file,label\n3.png,b\n",
        "test.csv": "file\n4.png\n",
    }
    return Download(tables, splits)


def one_table_for_split_folders():
    splits = {"train": {"train/1.png": 5, "train/2.png": 6}, "val": {"val/1.png": 7, "val/2.png": 8}}
    rows = (f"{path},{k}" for split in splits.values() for path, k in split.items())
    return Download({"labels.csv": _lines(rows)}, splits)


def only_the_held_out_are_listed():
    splits = {"train": {"a/1.jpg": 0, "b/1.jpg": 1}, "test": {"a/2.jpg": 0}, "validation": {"b/2.jpg": 1}}
    return Download({"testing_list.txt": "a/2.jpg\n", "validation_list.txt": "b/2.jpg\n"}, splits)


ALL = [
    *(kaggle_imagenet, tiny_imagenet, cub, celeba, celeba_from_kaggle, places, food101, dtd, dtd_third_fold),
    *(mit_indoor, stanford_dogs, flowers, aircraft, gtsrb_from_kaggle, gtsrb, imagenette, imagenet_a, imagenet_v2),
    *(ham10000, one_table_for_everything, a_table_for_each_split, one_table_for_split_folders),
    only_the_held_out_are_listed,
]
