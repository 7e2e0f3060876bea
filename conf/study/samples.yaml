# The losses against the samples a class (Figure 5, Tables 5 and 6).
name: samples
# The numbers of training samples a class to try.
per_class: [10, 25, 50, 100]
# The random draws, at least 2.
repeats: 20
