# Logistic regression: a softmax over the classes or, for several labels, a sigmoid for each.
name: softmax
