"""The per-sample control flags of the presets. The bits between FaceNet's and `NO_MOSAIC` are the user's."""

RANDOM_ROTATE = 1
RANDOM_CROP = 2
RANDOM_FLIP = 4
FIXED_STANDARDIZATION = 8
FLIP = 16

NO_MOSAIC = 1 << 30
