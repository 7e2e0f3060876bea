"""Read tables of paths and labels: text, JSON, COCO, parquet and WebDataset's shards.

``files`` reads any format as a ``Table``, ``columns`` finds what each column holds, and ``rows``
turns the table into samples.
"""
