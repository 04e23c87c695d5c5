"""Labels and splits in tables beside the pictures."""

import gzip

import pytest

from queuesvc._base.errors import BadRecord, ConfigError
from support import downloads
from support.downloads import served, tarred, write_files, zipped
from support.sources import label_names, make_files

each_download = pytest.mark.parametrize("make", downloads.ALL, ids=lambda make: make.__name__)


@each_download
def test_download_reads_right_as_a_folder_and_as_an_archive(opener, root, tmp_path, make):
    download = make()
    folder = opener.splits(write_files(root, download.files), **download.options)
    assert served(folder) == download.splits
    if isinstance(download.options.get("classes"), str):
        write_files(tmp_path, download.side_files)
    wrapped = {f"download/{name}": data for name, data in download.files.items()}
    write_files(tmp_path, {"a.zip": zipped(download.files), "b.tgz": gzip.compress(tarred(wrapped))})
    for archive in ("a.zip", "b.tgz"):
        sources = opener.splits(tmp_path / archive, **download.options)
        assert served(sources) == download.splits
        assert {n: s.fingerprint for n, s in sources.items()} == {n: s.fingerprint for n, s in folder.items()}


SAVED = {
    "utf-16 with crlf": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "a mark and empty rows": lambda text: ("\n" + text.replace("\n", "\n\n")).encode("utf-8-sig"),
    "other separators": lambda text: text.replace(",", ";") if "," in text else text.replace(" ", "\t"),
    "upper-case names": lambda text: (
        text.replace(".jpg", ".JPG").replace("ramen/", "RAMEN\\").replace("ImageId", "IMAGEID")
    ),
}


@pytest.mark.parametrize("form", SAVED)
@pytest.mark.parametrize("make", [downloads.kaggle_imagenet, downloads.cub, downloads.food101, downloads.places])
def test_side_files_read_the_same_however_they_were_saved(opener, root, make, form):
    download = make()
    saved = {name: SAVED[form](text) for name, text in download.side_files.items()}
    assert served(opener.splits(write_files(root, download.files | saved))) == download.splits


def test_labels_are_found_above_the_split_folders(opener, root):
    download = downloads.kaggle_imagenet()
    assert served(opener.splits(write_files(root, download.files) / "ILSVRC/Data/CLS-LOC")) == download.splits
    val = opener(root / "ILSVRC/Data/CLS-LOC/val")
    assert set(val.labels) == {-1}
    assert f"every label of '{root}/ILSVRC/Data/CLS-LOC/val' is -1" in opener.warnings
    assert "label_file" in opener.warnings
    val = opener(root / "ILSVRC/Data/CLS-LOC/val", label_file="data/LOC_val_solution.csv")
    assert served({"val": val})["val"] == download.splits["val"]


@pytest.mark.parametrize("make", [downloads.cub, downloads.food101])
def test_serving_only_the_pictures_warns_of_the_splits(opener, root, make):
    opener(write_files(root, make().files) / "images")
    assert "may list held-out pictures, but all are served as 'train'" in opener.warnings


def test_nested_classes_are_warned_of_and_reachable(opener, root):
    write_files(root, downloads.places().files)
    assert opener(root / "data_256").classes == ["a", "c"]
    assert 'class_folders = "innermost"' in opener.warnings
    innermost = opener(root / "data_256", class_folders="innermost")
    assert innermost.classes == ["a/attic", "c/canal/natural", "c/canal/urban", "c/cliff"]
    assert opener.warnings == ""
    numbered = opener(root / "data_256", class_folders="innermost", classes="data/categories_places365.txt")
    assert (
        numbered.classes
        == opener(root, name="val").classes
        == ["a/attic", "c/canal/urban", "c/canal/natural", "c/cliff"]
    )


def test_partition_is_never_the_label(opener, root):
    splits = opener.splits(write_files(root, downloads.celeba_from_kaggle().files))
    assert {name: set(source.labels) for name, source in splits.items()} == {"train": {-1}, "val": {-1}, "test": {-1}}
    assert "set label to one of its columns, 'Bald', 'Smiling'" in opener.warnings
    assert set(opener(root, name="train", label="smiling").labels) == {-1, 1}
    with pytest.raises(ConfigError, match="did you mean 'Smiling'"):
        opener(root, label="Smilling")


def test_options_rename_or_turn_off_what_side_files_say(opener, root):
    download = downloads.cub()
    write_files(root, download.files)
    renamed = served(opener.splits(root, split_names=["val", "train"]))
    assert renamed == {"train": download.splits["train"], "val": download.splits["test"]}
    assert opener(root, split_column=False, class_folders="top").size == 9
    assert list(opener.splits(root, format="folder")) == ["train"]
    with pytest.raises(ConfigError, match=r"there is no file 'nowhere\.txt'"):
        opener(root, split_file="nowhere.txt")


def test_numbers_that_name_no_splits_are_not_guessed_at(opener, root):
    make_files(root, "a/1.jpg", "a/2.jpg", "b/3.jpg")
    (root / "splits.txt").write_text("1.jpg 1\n2.jpg 3\n3.jpg 1\n")
    assert opener(root).size == 3
    assert "name no splits" in opener.warnings
    assert {n: s.size for n, s in opener.splits(root, split_names=["train", "test"]).items()} == {"train": 2, "test": 1}


def test_picture_in_both_lists_is_held_out(opener, root):
    make_files(root, "a/1.jpg", "a/2.jpg", "b/3.jpg", "b/4.jpg")
    write_files(root, {"train.txt": "1\n2\n3\n", "val.txt": "2\n4\n"})
    assert served(opener.splits(root)) == {"train": {"a/1.jpg": 0, "b/3.jpg": 1}, "val": {"a/2.jpg": 0, "b/4.jpg": 1}}
    assert "left out of 'train': 'a/2.jpg'" in opener.warnings


def test_two_tables_are_not_chosen_between(opener, root):
    make_files(root, "1.jpg", "2.jpg")
    write_files(root, {"a.csv": "1.jpg,x\n2.jpg,y\n", "b.csv": "1.jpg,y\n2.jpg,x\n"})
    assert label_names(opener(root)) == [None, None]
    assert "'a.csv', 'b.csv' all label the images" in opener.warnings
    assert label_names(opener(root, label_file="b.csv")) == ["y", "x"]


def test_numbers_are_not_matched_to_class_folders_by_guess(opener, root):
    make_files(root, "train/cat/1.jpg", "train/dog/2.jpg", "val/3.jpg", "val/4.jpg")
    (root / "val.txt").write_text("3.jpg 0\n4.jpg 1\n")
    assert label_names(opener(root, name="val")) == [None, None]
    assert "set classes to the names in the order of those numbers" in opener.warnings
    assert label_names(opener(root, name="val", classes=["dog", "cat"])) == ["dog", "cat"]


def test_editing_a_side_file_is_noticed(opener, root):
    write_files(root, downloads.food101().files)
    assert opener(root, name="test").size == 3
    (root / "meta/test.txt").write_text("ramen/1_3\n")
    assert opener(root, name="test").size == 1


@pytest.mark.parametrize("pack", [zipped, tarred])
def test_listed_file_that_an_archive_lacks_is_a_bad_record(opener, root, pack):
    name = "a.zip" if pack is zipped else "a.tar"
    files = {"1.jpg": "1", "3.jpg": "3", "labels.csv": "1.jpg,a\n2.jpg,b\n3.jpg,c\n"}
    source = opener(write_files(root, {name: pack(files)}) / name)
    assert (label_names(source), source.read(2).data) == (["a", "b", "c"], b"3")
    with pytest.raises(BadRecord):
        source.read(1)


def test_partition_as_pandas_saves_it_with_a_missing_value(opener, root):
    make_files(root, "1.jpg", "2.jpg", "3.jpg")
    (root / "partition.csv").write_text("id,partition\n1.jpg,0.0\n2.jpg,NaN\n3.jpg,2.0\n")
    assert served(opener.splits(root)) == {"train": {"1.jpg": -1}, "test": {"3.jpg": -1}}
    assert "1 in none of the splits" in opener.warnings


@pytest.mark.parametrize("content", ["", "1\n2\n3\n"], ids=["empty", "without its column"])
def test_split_table_that_gives_nothing_is_named(opener, root, content):
    files = downloads.cub().files
    name = next(name for name in files if name.endswith("train_test_split.txt"))
    handles = opener.handles(write_files(root, files | {name: content}))
    assert list(handles) == ["train"]
    assert any("train_test_split.txt' may list held-out pictures" in text for text in handles["train"].warnings)


def test_lists_of_splits_that_lie_too_deep_are_named(opener, root):
    make_files(root, "JPEGImages/1.jpg", "JPEGImages/2.jpg")
    write_files(root, {"ImageSets/Main/train.txt": "1\n", "ImageSets/Main/val.txt": "2\n"})
    assert any("'ImageSets/Main/val.txt' may list held-out" in text for text in opener.handles(root)["train"].warnings)
