"""``fv_best`` names the best recipe of a release. A folder keeps the one that it was made with."""

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from fvsvm.cli.arguments import overridden_keys
from fvsvm.features.presets import settings_of
from fvsvm.runtime.files import user_path
from fvsvm.runtime.formats import CONFIG, run_id_of

# Where the `fv_best` of earlier releases differs from today's.
_EARLIER_BEST = {"descriptors": ["sift", "color"], "gaussians": 256, "regions": ["1x1", "3x1"]}


def keep_earlier_recipe(config: DictConfig) -> None:
    """So that the command that made a run still finds it finished, or updates it."""
    name = config.get("update") or (None if config.overwrite else config.output_dir)
    preset = HydraConfig.get().runtime.choices.get("features")
    if preset != "fv_best" or not isinstance(name, str) or not run_id_of(user_path(name)):
        return
    saved, typed = OmegaConf.load(user_path(name) / CONFIG), overridden_keys()
    today = settings_of(preset)
    keys = [  # that neither the command line nor a config of the user's own has set
        key
        for key in _EARLIER_BEST
        if f"features.{key}" not in typed and config.features[key] == getattr(today, key)
    ]
    if all(OmegaConf.select(saved, f"features.{key}") == _EARLIER_BEST[key] for key in keys):
        config.features.update({key: _EARLIER_BEST[key] for key in keys})
