"""The data sources, by the ``name`` in their YAML file."""

from fvsvm.data._bags import Bags
from fvsvm.data._cub import Cub
from fvsvm.data._digits import Digits
from fvsvm.data._folder import Folder
from fvsvm.data._imagenet import ImageNet
from fvsvm.data._list import PhotoList
from fvsvm.data._settings import LIST_FORMATS
from fvsvm.data._source import Source
from fvsvm.data._torchvision import Torchvision
from fvsvm.data._torchvision_sets import SETS
from fvsvm.data._vectors import Vectors
from fvsvm.data._voc import Voc
from fvsvm.data._yolo import Yolo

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
