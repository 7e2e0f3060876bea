"""``python -m fvsvm.cache``: show, trim or clear the cache."""

from omegaconf import DictConfig

from fvsvm.cli.config import CacheCommand, cache_path
from fvsvm.cli.schema import build
from fvsvm.runtime.logging import format_bytes
from fvsvm.store.cache import KINDS, Cache, size_of


def run(config: DictConfig) -> None:
    """Print the cache's size, after trimming it to ``cache_limit``, and clear it if asked."""
    command = build(CacheCommand, config)
    limit = command.cache_limit
    cache = Cache(cache_path(command.cache_dir), limit="auto" if limit is None else limit)
    if limit is not None:
        cache.trim()
    sizes = {kind: list(map(size_of, cache.entries(kind))) for kind in KINDS}
    sizes["total"] = [size for each in sizes.values() for size in each]
    print(f"{cache.folder}\n{'':14}{'entries':>8}{'size':>12}")
    for kind, each in sizes.items():
        print(f"{kind:14}{len(each):>8,}{format_bytes(sum(each)):>12}")
    if command.clear:
        busy = cache.clear()
        print(f"Cleared, but for {busy:,} that a live run uses." if busy else "Cleared.")
    elif sizes["total"]:
        print("Add clear=true to remove them. They are made again when they are needed.")
