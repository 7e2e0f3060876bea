# SGD against LibSVM and liblinear (Figures 1 and 2, Table 3).
name: solvers
per_class: [10, 25, 50, 100]
repeats: 5
# The batch solvers' values of C.
costs: [0.1, 1, 10, 100]
# The most classes to use.
max_classes: 200
