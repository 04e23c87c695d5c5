"""Pictures with a mark in each channel, for checking that coordinates follow the pixels."""

import numpy as np


def marked(height, width, side=6):
    """A black picture with a red, a green and a blue square, and their centres as rows of (x, y, 1)."""
    pixels, centres = np.zeros((height, width, 3), np.uint8), []
    for channel, (down, across) in enumerate([(0.35, 0.4), (0.42, 0.6), (0.6, 0.47)]):
        top, left = int(down * height), int(across * width)
        pixels[top : top + side, left : left + side, channel] = 255
        centres.append((left + side / 2, top + side / 2, 1))
    return pixels, np.array(centres)


def found_marks(image):
    """The centre of each channel's mark as (x, y). NaN if it is gone or touches the border, where it may be cut."""
    centres = np.full((3, 2), np.nan)
    for channel in range(3):
        weights = np.where(image[..., channel] > 12, image[..., channel], 0).astype(np.float64)
        if weights.any() and weights[1:-1, 1:-1].sum() == weights.sum():
            rows, columns = np.indices(weights.shape) + 0.5
            centres[channel] = np.average(columns, weights=weights), np.average(rows, weights=weights)
    return centres


def check_marks(image, matrix, centres, tolerance):
    """Assert that the matrix takes each visible mark to where it is. Returns how many are visible."""
    found, moved = found_marks(np.asarray(image)), centres @ np.asarray(matrix).T
    predicted = moved[:, :2] / moved[:, 2:]
    visible = ~np.isnan(found[:, 0])
    np.testing.assert_allclose(predicted[visible], found[visible], rtol=0, atol=tolerance)
    return int(visible.sum())
