"""The commands and their configuration: the only place that knows Hydra.

``main`` handles signals, ``app`` composes the config, and the module with the command's name runs
it. ``config`` has the schemas, and ``job`` what the commands that write a folder share.
"""
