"""What builds a timm network's layers: its name, and for a network from the hub its arguments."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from fvsvm.runtime.errors import FvsvmError, first_line, require

_HUB = "hf-hub:"
# The `model_args` that are taken, each with its largest number. A model's file is not trusted, and
# timm has other arguments that download, read a file or choose a device.
_LARGEST = {
    **dict.fromkeys(("img_size", "embed_dim", "dims"), 1 << 12),
    **dict.fromkeys(("depth", "depths", "layers", "num_heads", "reg_tokens"), 64),
    **dict.fromkeys(("patch_size", "window_size", "output_stride", "mlp_ratio"), 32),
    **dict.fromkeys(("class_token", "no_embed_class", "pos_embed", "global_pool"), 1),
    **dict.fromkeys(("dynamic_img_size", "dynamic_img_pad", "strict_img_size"), 1),
    **dict.fromkeys(("act_layer", "norm_layer", "pre_norm", "fc_norm", "final_norm"), 1),
    **dict.fromkeys(("qkv_bias", "qk_norm", "init_values", "ls_init_value"), 1),
    "in_chans": 3,
}
_LONGEST = 8  # of a list with a value for each stage


class Architecture(NamedTuple):
    """A network's layers, which are built without a connection unless weights are asked for."""

    name: str  # timm's, with the tag of the weights, which may decide the layers too
    model_args: dict[str, Any] | None = None  # None for one of timm's own networks
    hub_config: dict[str, Any] | None = None  # where its weights are. It is never saved

    @classmethod
    def named(cls, name: str) -> Self:
        """Return the architecture of ``features.network``. A hub's name downloads its config."""
        timm = import_timm()
        if not name.startswith(_HUB):
            wanted = (
                "a name from timm.list_models() or hf-hub:<owner>/<model>, and for a local file "
                "also features.weights=<file>"
            )
            is_own = not set(name) & set(":/\\") and timm.is_model(name)
            require(is_own, "features.network", name, wanted)
            return cls(name)
        try:
            config, family, given = timm.models.load_model_config_from_hf(name.removeprefix(_HUB))
            sized = {"img_size": config["input_size"][1:]} if config.get("fixed_input_size") else {}
        except Exception as error:  # the hub's client raises many types
            raise FvsvmError(
                f"Cannot load {name} ({first_line(error)}): check the name and the connection, "
                "and that the repository holds a timm model."
            ) from error
        # The classifier and dropout serve only training. Without a pooling there is no embedding.
        arguments = {
            key: list(value) if isinstance(value, tuple) else value  # as JSON gives it back
            for key, value in (sized | given).items()
            if key != "num_classes" and "drop" not in key and value not in ("", None)
        }
        config["architecture"] = family
        return cls.saved(tagged_name(config), arguments)._replace(hub_config=config)

    @classmethod
    def saved(cls, name: str, model_args: dict[str, Any] | None) -> Self:
        """Return the architecture that a file describes, or refuse what is more than layers."""
        # Only timm's own names: one with a prefix, as `hf-hub:`, would download.
        known = name if model_args is None else name.partition(".")[0]
        if ":" in name or known not in import_timm().list_models(include_tags="." in known):
            raise FvsvmError(f"This version of timm has no network {name}: upgrade timm.")
        for key, value in (model_args or {}).items():
            values = value if isinstance(value, list) and len(value) <= _LONGEST else [value]
            if key not in _LARGEST or not all(_is_plain(v, _LARGEST[key]) for v in values):
                raise FvsvmError(
                    f"fvsvm does not build {name} with {key}={value} among its model_args: "
                    "choose another features.network."
                )
        return cls(name, model_args)

    def __str__(self) -> str:
        """Return the name as the user gave it."""
        return _HUB + self.hub_config["hf_hub_id"] if self.hub_config else self.name

    def build(self, **options: Any) -> Any:
        """Return the network without its classifier. ``options`` go to ``timm.create_model``."""
        if self.model_args is not None:
            config = self.hub_config or {"tag": self.name.partition(".")[2] or None}
            options = self.model_args | options | {"pretrained_cfg": config}
        return import_timm().create_model(self.name, num_classes=0, **options)


def import_timm() -> Any:
    """Return the timm module, or raise an error that says how to install it."""
    try:
        import timm
    except ImportError as error:
        raise FvsvmError(
            "Network features need the timm package: install fvsvm's cnn extra, or run "
            "`pip install timm`."
        ) from error
    return timm


def tagged_name(config: Mapping[str, Any]) -> str:
    """Return the name in a network's ``pretrained_cfg``, with the tag of its weights."""
    return ".".join(filter(None, [config["architecture"], config.get("tag")]))


def _is_plain(value: object, largest: int) -> bool:
    """Return True for a word, a truth value, or a number from 0 to ``largest``."""
    if isinstance(value, str):
        return value.isidentifier()
    return isinstance(value, int | float) and 0 <= value <= largest
