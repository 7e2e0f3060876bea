"""What every other package stands on: errors, files, logging, time, devices, threads and ranks.

Nothing here knows of images, vectors or classifiers.
"""
