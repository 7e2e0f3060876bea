"""The data sources, by the ``name`` in their YAML file."""

from fvsvm.data.config import LIST_FORMATS
from fvsvm.data.sources.bags import Bags
from fvsvm.data.sources.base import Source
from fvsvm.data.sources.builtin import Digits, Torchvision
from fvsvm.data.sources.cub import Cub
from fvsvm.data.sources.folder import Folder
from fvsvm.data.sources.imagenet import ImageNet
from fvsvm.data.sources.lists import PhotoList
from fvsvm.data.sources.torchvision_sets import SETS
from fvsvm.data.sources.vectors import Vectors
from fvsvm.data.sources.voc import Voc
from fvsvm.data.sources.yolo import Yolo

SOURCES: dict[str, type[Source]] = {
    "bags": Bags,
    "cub": Cub,
    "digits": Digits,
    "folder": Folder,
    "imagenet": ImageNet,
    "list": PhotoList,
    "torchvision": Torchvision,
    "vectors": Vectors,
    "voc": Voc,
    "yolo": Yolo,
    **dict.fromkeys(LIST_FORMATS, PhotoList),
    **{name.lower(): Torchvision for name in SETS},
}
