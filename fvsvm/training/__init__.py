"""Private. From datasets to a classifier. ``_fit.fit`` is the way in.

Its ``_runner`` chooses settings (``_search``, over a ``_grid``) and trains them, and then it fits
probabilities (``_calibrating``). A ``_trial`` has a ``_solver`` for each fold, and ``_loop`` or
``_lightning`` runs its epochs. The steps are taken in one of the ``_spaces``, perhaps under a
``_preconditioner``. ``_method`` has what follows from the settings, and ``_workload``
foretells what all that costs. ``_updating.go_on`` stands in for ``fit`` in an update.
"""
