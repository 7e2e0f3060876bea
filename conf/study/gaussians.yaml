# The losses on five Gaussians in the plane, with no data (Table 7).
name: gaussians
# The standard deviations to try.
sigmas: [0.1, 0.25, 1, 2, 3, 5]
# The means' distance from the origin.
radius: 0.9
# The points of each class in each split.
per_class: 1000
repeats: 5
