"""Where the annotations may be when only a dataset's folder of pictures is served."""

import contextlib
import posixpath

from queuesvc._base.errors import ConfigError
from queuesvc._sources.annotations import pairing
from queuesvc._sources.annotations.options import CLASS_LISTS
from queuesvc._sources.scan_context import ScanContext
from queuesvc._sources.splits import other_words, split_in, split_role, words
from queuesvc._storage import is_remote
from queuesvc._storage.base import hidden
from queuesvc._storage.patterns import DependenciesOnly

_DOCUMENTS = (".json", ".yaml", ".yml", *CLASS_LISTS)
_MAX_DOCUMENTS = 64


def files_nearby(context: ScanContext) -> tuple[list[str], list[str]]:
    """The documents that may be about the folder, and the files of its twins, as `labels/val` is of `images/val`."""
    parent, name = posixpath.split(context.root[:-1])
    above, parents_name = posixpath.split(parent)
    if not context.is_folder or is_remote(parent) or not (split_in(name) or pairing.names_pictures(name)):
        return [], []
    # Each folder to look in, with the path from a child of it to the twin.
    homes = {parent: ""}
    if pairing.names_pictures(parents_name):
        homes[above] = name + "/"
    elif split_in(parents_name) and not split_in(name):
        homes[above], name = "", parents_name
    documents: list[str] = []
    twins: list[str] = []
    for home, rest in homes.items():
        with contextlib.suppress(ConfigError):  # The user may be allowed to read the pictures, and nothing else.
            for folder in _folders_in(context, home.rstrip("/") + "/"):
                documents += _documents_in(context, folder)
                twins += _files_of_twin(context, folder + rest)
    return [file for file in documents if _may_be_about(file, name)], twins


def _folders_in(context: ScanContext, home: str) -> list[str]:
    """Itself, and those with the usual names of annotations."""
    backend = context.storage.at(home)
    # Not on `home`, or the source would be indexed again whenever a neighbour comes or goes.
    for usual in ("annotations/", "labels/", "masks/"):
        context.depend(home + usual, backend.version(home + usual))
    names = [name for name in backend.children(home) if name[-1] == "/" and pairing.names_masks(name)]
    # `dog_labels/` is a neighbour's, unless the pictures' path has that word too.
    own_words = set(pairing.folder_key(context.root[len(home) :]))
    return [home, *(home + name for name in names if own_words.issuperset(pairing.folder_key(name)))]


def _documents_in(context: ScanContext, folder: str) -> list[str]:
    names = [name for name in context.storage.at(folder).children(folder) if name.lower().endswith(_DOCUMENTS)]
    return [folder + name for name in names if not hidden(name)] if len(names) <= _MAX_DOCUMENTS else []


def _files_of_twin(context: ScanContext, folder: str) -> list[str]:
    backend = context.storage.at(folder)
    is_apart = not context.root.startswith(folder)
    if not is_apart or pairing.folder_key(folder) != pairing.folder_key(context.root) or not backend.present(folder):
        return []
    return [folder + name for name, _ in backend.walk(folder, DependenciesOnly(context)) if name[-1] != "/"]


def _may_be_about(file: str, folder: str) -> bool:
    """`instances_val2017.json` is about `val2017` and `images`, and not about `train2017` or `val2014`."""
    stem, split = pairing.stem_of(file), split_in(folder)
    if not file.lower().endswith(".json") or split is None:
        return True
    if (mentioned := split_in(stem)) is None:
        # Splits may have pictures of the same names.
        return folder in file.split("/")[-3:]
    if not set(other_words(" ".join(pairing.folder_key(folder)))) <= set(words(stem)):
        return False  # `dogs_train/` and `cats_train.json`.
    ours, theirs = ({word for word in words(name) if word.isdigit()} for name in (folder, stem))
    return split_role(mentioned) == split_role(split) and (not ours or not theirs or ours <= theirs)
