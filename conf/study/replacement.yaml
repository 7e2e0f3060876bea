# Negatives drawn with and without replacement (Table 4).
name: replacement
repeats: 5
