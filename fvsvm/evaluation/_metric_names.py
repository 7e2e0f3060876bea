"""The metrics that can choose a model. The settings read them, without torch."""

ACCURACIES = ("top1", "top5", "top1_per_class", "top5_per_class")
PRECISIONS = ("map", "map_11_point")
