"""The experiments of Akata et al. and of the XRCE slides, on any data.

Each is a ``lab.Study``, listed in ``registry``. Figures and tables are numbered as in the paper.
"""
