"""Are photos read as fast from archives and parquet files as from folders?

    python benchmarks/containers.py PHOTOS OUT [--rounds 2] [--forms tar ...] [key=value ...]

PHOTOS holds `train` and `test`, each with a folder for each class. The other forms are written to
OUT, and used again if they are there. Each goes through `fvsvm.extract` from a cold cache, with
one vocabulary. A time is that of the whole command, and the best of the rounds.
"""

import argparse
import hashlib
import io
import json
import subprocess
import sys
import tarfile
import tempfile
import time
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet

SPLITS, SHARD = ("train", "test"), 10_000


def photos_in(folder: Path) -> list[Path]:
    return sorted(file for file in folder.rglob("*") if file.is_file())


def shards_of(folder: Path) -> list[list[Path]]:
    """Shuffled, as published sets are."""
    files = np.random.default_rng(0).permutation(np.array(photos_in(folder))).tolist()
    return [files[start : start + SHARD] for start in range(0, len(files), SHARD)]


def write_tars(photos: Path, out: Path) -> None:
    """One for each class, as ImageNet-21K has."""
    for folder in (folder for split in SPLITS for folder in (photos / split).iterdir()):
        (out / folder.parent.name).mkdir(exist_ok=True)
        with tarfile.open(out / folder.parent.name / f"{folder.name}.tar", "w") as tar:
            for file in photos_in(folder):
                add(tar, file.name, file.read_bytes())


def write_gzip(photos: Path, out: Path) -> None:
    with tarfile.open(out / "set.tar.gz", "w:gz", compresslevel=6) as tar:
        for file in (file for split in SPLITS for file in photos_in(photos / split)):
            add(tar, file.relative_to(photos).as_posix(), file.read_bytes())


def write_zip(photos: Path, out: Path) -> None:
    with zipfile.ZipFile(out / "set.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for file in (file for split in SPLITS for file in photos_in(photos / split)):
            archive.write(file, file.relative_to(photos))


def write_webdataset(photos: Path, out: Path) -> None:
    for split in SPLITS:
        for number, files in enumerate(shards_of(photos / split)):
            with tarfile.open(out / f"{split}-{number:04}.tar", "w") as tar:
                for file in files:
                    add(tar, f"{file.stem}.jpg", file.read_bytes())
                    add(tar, f"{file.stem}.cls", file.parent.name.encode())


def write_parquet(photos: Path, out: Path) -> None:
    """As Hugging Face writes it, in row groups of 100."""
    classes = sorted(folder.name for folder in (photos / "train").iterdir())
    features = {"image": {"_type": "Image"}, "label": {"names": classes, "_type": "ClassLabel"}}
    about = {"huggingface": json.dumps({"info": {"features": features}})}
    for split in SPLITS:
        for number, files in enumerate(shards := shards_of(photos / split)):
            images = [{"bytes": file.read_bytes(), "path": file.name} for file in files]
            labels = [classes.index(file.parent.name) for file in files]
            table = pa.table({"image": images, "label": labels}, metadata=about)
            name = f"{split}-{number:05}-of-{len(shards):05}.parquet"
            parquet.write_table(table, out / name, row_group_size=100)


FORMS = {  # how each is written, its source, and its root below its folder
    "tar": (write_tars, "folder", ""),
    "webdataset": (write_webdataset, "webdataset", ""),
    "parquet": (write_parquet, "parquet", ""),
    "zip": (write_zip, "folder", "set.zip"),
    "tar.gz": (write_gzip, "folder", "set.tar.gz"),
}


def add(tar: tarfile.TarFile, name: str, contents: bytes) -> None:
    member = tarfile.TarInfo(name)
    member.size = len(contents)
    tar.addfile(member, io.BytesIO(contents))


def extract(source: str, root: Path, output: Path, *settings: str) -> float:
    """Return its seconds."""
    words = [sys.executable, "-m", "fvsvm.extract", f"data={source}", f"data.root={root}"]
    words += ["data.val_fraction=0"]  # the draw goes by the samples' names, which differ
    words += [f"output_dir={output}", f"cache_dir={output}-cache", *settings]
    start = time.perf_counter()
    if (done := subprocess.run(words, capture_output=True, text=True, check=False)).returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - start


def contents_of(extraction: Path) -> list[tuple[str, str, bytes]]:
    """Each sample's split, label and hashed vector, in an order that its name does not set."""
    splits, labels = (np.load(extraction / f"{name}.npy").tolist() for name in ("splits", "labels"))
    rows = np.load(extraction / "vectors.npy", mmap_mode="r")
    return sorted(zip(splits, labels, (hashlib.sha1(row).digest() for row in rows), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=[*FORMS])
    given, settings = parser.parse_known_args()
    places = {"folder": ("folder", given.photos)}
    for form in given.forms:
        write, source, root = FORMS[form]
        if not (folder := given.out / form).is_dir():
            folder.mkdir(parents=True)
            write(given.photos, folder)
        places[form] = source, folder / root
    seconds, found = {form: [] for form in places}, {}
    with tempfile.TemporaryDirectory(dir=given.out) as scratch:
        vocabulary = Path(scratch, "vocabulary")
        extract("folder", given.photos / "test", vocabulary, "features=fv_small", *settings)
        for form in [*places] * given.rounds:
            with tempfile.TemporaryDirectory(dir=scratch) as own:
                output = Path(own, "vectors")
                seconds[form].append(
                    extract(*places[form], output, f"features.from_model={vocabulary}")
                )
                found[form] = contents_of(output)
            print(f"{form}: {seconds[form][-1]:.0f} s", file=sys.stderr, flush=True)
    for form, times in seconds.items():
        verdict = "the same" if found[form] == found["folder"] else "OTHER"
        print(
            f"{form}: {min(times):.0f} s, {min(seconds['folder']) / min(times):.2f} of the "
            f"folder's speed; {len(found[form]):,} vectors, {verdict}"
        )


if __name__ == "__main__":
    main()
