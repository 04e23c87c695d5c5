"""The `cover` step, and the `diffusion` preset, which is made for the sizes of aspect-ratio buckets."""

from queuesvc._base.types import JsonDict
from queuesvc._recipes import values
from queuesvc._recipes.geometry_steps import Resampling
from queuesvc._recipes.spec import Shape, argument

_MINUS_ONE_TO_ONE = {"op": "normalize", "mean": 0.5, "std": 0.5}


class Cover(Resampling, op="cover"):
    """Resizes to the least size that has the image's aspect ratio and covers `size`."""

    size: list[int] = argument(values.size)

    def size_for(self, height: int, width: int) -> tuple[int, int]:
        """The side that overhangs is rounded half up."""
        least_height, least_width = self.size
        if width * least_height > height * least_width:
            return least_height, (2 * width * least_height + height) // (2 * height)
        return (2 * height * least_width + width) // (2 * width), least_width

    def shape_after(self, shape: Shape) -> Shape:
        if not (shape.height and shape.width):
            return shape._replace(height=None, width=None)
        height, width = self.size_for(shape.height, shape.width)
        return shape._replace(height=height, width=width)

    def min_size_after(self) -> tuple[int, int]:
        return self.size[0], self.size[1]


def diffusion(size: list[int], crop: str = "random_crop") -> list[JsonDict]:
    return [{"op": "cover", "size": size, "interpolation": "bicubic"}, {"op": crop, "size": size}, _MINUS_ONE_TO_ONE]


def diffusion_eval(size: list[int]) -> list[JsonDict]:
    return diffusion(size, "crop_or_pad")
