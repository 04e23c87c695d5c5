"""What the daemon refuses before it spends memory. Each is a `serve` option of the same name."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    max_image_pixels: int = 256_000_000
    max_image_bytes: int = 2**30
    max_batch_bytes: int = 2 * 2**30
    max_request_bytes: int = 64 * 2**20
    max_steps: int = 64
    max_streams: int = 1024
