"""Private. Codecs, shards on disk, the cache, datasets, and decoded blocks on a device."""
