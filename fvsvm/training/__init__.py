"""Private. From datasets to a classifier. ``_fit.fit`` is the way in.

It chooses settings (``_search``, over a ``_grid``), trains them and fits probabilities
(``_calibrating``). A ``_trial`` has a ``_solver`` for each fold, and ``_loop`` or ``_lightning``
runs its epochs.
"""
