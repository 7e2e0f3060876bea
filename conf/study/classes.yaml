# The losses against the number of classes (Figure 7).
name: classes
# The numbers to try.
classes: [10, 25, 50, 100]
# The random draws to average.
repeats: 5
