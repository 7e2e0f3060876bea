"""Private. From datasets to a classifier. ``_fit.fit`` is the way in.

It chooses settings (``_search``, over a ``_grid``), trains them (``_trial``, which drives a
``_solver`` for each fold) and fits probabilities (``_calibrating``).
"""
