"""Masks against pycocotools, and against sampling a whole mask pixel by pixel."""

import json

import numpy as np
import pytest
from pycocotools import mask as coco

from queuesvc_workers.kernels import masks
from support import real_data

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")  # pycocotools'


def moves(*steps):
    return np.array([[*np.ravel(matrix), *size] for matrix, size in steps], np.float64)


def drawn(polygons, size, steps=None):
    steps = steps or [(np.eye(3), size)]
    out, where = np.zeros(steps[-1][1], np.uint8), masks.mapping(moves(*steps))
    assert all(masks.draw_polygon(np.reshape(points, (-1, 2)), size, where, out, 1) for points in polygons)
    return out


def by_pycocotools(polygons, size):
    return coco.decode(coco.merge(coco.frPyObjects([list(np.ravel(points)) for points in polygons], *size)))


def run_lengths(mask):
    flat = np.concatenate([[0], mask.T.ravel(), [2]])
    return np.diff(np.flatnonzero(np.diff(flat)), prepend=0).astype(np.uint32)


def test_random_polygons_equal_pycocotools():
    random = np.random.default_rng(0)
    for number in range(1500):
        size = tuple(random.integers(1, 50, 2).tolist())
        polygons = [random.uniform(-8, 58, (random.integers(3, 9), 2)) for _ in range(random.integers(1, 3))]
        if number % 2:  # Whole and half pixels, where ties and repeated corners are common.
            polygons = [np.round(points / 4) / random.choice([0.25, 1, 2, 10]) for points in polygons]
        np.testing.assert_array_equal(drawn(polygons, size), by_pycocotools(polygons, size))


def test_real_polygons_and_run_lengths_equal_pycocotools():
    path = sorted(real_data("coco").rglob("instances_train*.json"))[0]
    document, kinds = json.loads(path.read_text()), set()
    sizes = {image["id"]: (image["height"], image["width"]) for image in document["images"]}
    for thing in document["annotations"]:
        size, region = sizes[thing["image_id"]], thing["segmentation"]
        kinds.add(type(region))
        if isinstance(region, list):
            assert np.array_equal(drawn(region, size), by_pycocotools(region, size))
        else:
            out = np.zeros(size, np.uint8)
            masks.draw_runs(
                np.array(region["counts"], np.uint32), size, masks.mapping(moves((np.eye(3), size))), out, 1
            )
            assert np.array_equal(out, coco.decode(coco.frPyObjects(region, *size)))
    assert kinds == {list, dict}


def random_move(random, kind):
    matrix = np.diag([*random.uniform(0.5, 2, 2) * random.choice([-1, 1], 2), 1])
    if kind != "separable":
        matrix[0, 1], matrix[1, 0] = random.uniform(-0.45, 0.45, 2)
    if kind == "perspective":
        matrix[2, :2] = random.uniform(-0.004, 0.004, 2)
    matrix[:2, 2] = random.uniform(10, 25, 2) - matrix[:2, :2] @ [17, 17]
    return matrix, tuple(random.integers(25, 45, 2).tolist())


def by_pixel(source, steps, fill):
    rows, columns = np.indices(steps[-1][1]) + 0.5
    points, inside = np.stack([columns, rows, np.ones_like(rows)], -1), np.ones(rows.shape, bool)
    for (matrix, _), before in zip(steps[:0:-1], steps[-2::-1], strict=True):
        points = points @ np.linalg.inv(matrix).T
        points /= points[..., 2:]
        inside &= ((points[..., :2] >= 0) & (points[..., :2] < before[1][::-1])).all(-1)
    x, y = (points[..., :2] * inside[..., None]).astype(int).transpose(2, 0, 1)
    return np.where(inside, source[y, x], fill)


@pytest.mark.parametrize("kind", ["separable", "affine", "perspective"])
def test_each_pixel_takes_the_source_under_its_centre(kind):
    random, shown = np.random.default_rng(1), 0
    for _ in range(150):
        source = random.integers(0, 2, (11, 12), np.uint8).repeat(3, 0).repeat(3, 1)
        steps = [(np.eye(3), source.shape), *(random_move(random, kind) for _ in range(random.integers(1, 4)))]
        where, expected = masks.mapping(moves(*steps)), by_pixel(source, steps, 9)
        sampled, runs = np.full_like(expected, 9), np.zeros_like(expected)
        masks.sample(source, where, sampled)
        masks.draw_runs(run_lengths(source), source.shape, where, runs, 1)
        np.testing.assert_array_equal(sampled, expected)
        np.testing.assert_array_equal(runs, expected == 1)
        shown += (expected != 9).mean()
    assert 50 < shown < 140


@pytest.mark.parametrize("corner", [np.nan, np.inf, -1e300, 2e5])
def test_a_wild_corner_is_refused(corner):
    where, out = masks.mapping(moves((np.eye(3), (4, 4)))), np.zeros((4, 4), np.uint8)
    assert not masks.draw_polygon(np.array([[0, 0], [3, 0], [corner, 3]]), (4, 4), where, out, 1)
    assert not out.any()


@pytest.mark.parametrize("corners", range(3))
def test_fewer_than_three_corners_cover_nothing(corners):
    assert not drawn([np.array([[1.0, 1], [6, 7]])[:corners]], (8, 8)).any()


@pytest.mark.parametrize("scale", [-4, -0.25, 0.25, 0.5, 1, 4])
@pytest.mark.parametrize("dtype", [np.uint8, np.int32])
def test_long_rows_of_few_ids_are_sampled_exactly(scale, dtype):
    random, width = np.random.default_rng(0), int(404 * abs(scale))
    ids = (200 + np.cumsum(random.random((9, 404)) < 0.01, axis=1)).astype(np.uint8)
    matrix, out = [[scale, 0, width * (scale < 0)], [0, 1, 0], [0, 0, 1]], np.zeros((9, width), dtype)
    masks.sample(ids, masks.mapping(moves((matrix, out.shape))), out)
    assert np.array_equal(out, ids[:, ((np.arange(width) + 0.5 - matrix[0][2]) / scale).astype(int)])
