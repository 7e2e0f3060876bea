defaults:
  - hydra_settings
  - _self_
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

# The cache's folder.
cache_dir: null
# Trim the cache now to so many gigabytes.
cache_limit: null
# Remove all that no live run uses.
clear: false

hydra:
  help:
    header: |
      Show the size of the cache, trim it to so many gigabytes, or clear it.
      Models and runs are never in it.

        python -m fvsvm.cache
        python -m fvsvm.cache cache_limit=20
        python -m fvsvm.cache clear=true
