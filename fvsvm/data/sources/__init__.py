"""The data sources. Each lists one layout of files as a ``Manifest``, and is chosen by ``data=``.

To add one, write a module here with a ``Source`` under ``@register("name")``, and give its defaults
in ``conf/data/name.yaml``, which ``--help`` reads without importing torch.
"""
