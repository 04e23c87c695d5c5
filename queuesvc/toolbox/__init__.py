"""TensorFlow 1's input pipeline and FaceNet's loader, in-process, on NumPy arrays."""

from queuesvc.toolbox import facenet, image, queues, records, train

__all__ = ["facenet", "image", "queues", "records", "train"]
