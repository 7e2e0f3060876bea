"""Read tables: lists of photos, the labels of vectors, names of classes, and hierarchies.

``readers`` turns a file of any type into a ``Table``, ``headers`` finds where its data starts,
``roles`` says what each column holds, and ``labels`` parses the cells. ``entries`` puts those
together for a list of photos, and ``names`` for a file of names.
"""
