# `softmax` or `squared_hinge` by the data's shape, or the closed form if that validates better.
# With a given β or single steps, `ovr`.
name: auto
# β, the negatives that a class is shown for each of its positives. `all` gives the unweighted loss.
beta: auto
# The margin between two classes. `auto` takes it from any hierarchy, and `flat` keeps it at 1.
cost: auto
