"""TensorFlow 1's input pipeline and FaceNet's loader, in-process, on NumPy arrays."""
