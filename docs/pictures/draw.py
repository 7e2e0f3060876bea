"""Draw the pictures of this folder. Run it where the tutorial has left its files:

    cd outputs && python ../docs/pictures/draw.py

The report's picture needs Chromium.
"""

import io
import shutil
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from PIL import Image
from playwright.sync_api import sync_playwright

import fvsvm

HERE = Path(__file__).parent
PHOTO = "new_leaves/oak.jpg"
BLUE = "#2a6fb0"


def save(picture: Image.Image, name: str) -> None:
    picture.convert("RGB").save(HERE / f"{name}.jpg", quality=85, subsampling=0, optimize=True)


def rendered(figure: plt.Figure) -> Image.Image:
    figure.savefig(file := io.BytesIO(), dpi=100)
    return Image.open(file)


def leaves() -> Image.Image:
    figure, panels = plt.subplots(1, 5, figsize=(7, 1.65), layout="constrained")
    for panel, path in zip(panels, sorted(Path("new_leaves").iterdir()), strict=True):
        panel.imshow(Image.open(path))
        panel.set_title(path.stem, size=11)
        panel.axis("off")
    return rendered(figure)


def overview(model: fvsvm.Model) -> Image.Image:
    """One photo's way through the model."""
    figure, (patches, vector, classes, heat) = plt.subplots(
        1, 4, figsize=(9, 2), width_ratios=[1, 1.6, 1.2, 1], layout="constrained"
    )
    photo, why = Image.open(PHOTO), model.explain(PHOTO)
    patches.imshow(photo, extent=(0, 1, 1, 0))
    for top, left, bottom, right in np.random.default_rng(1).permutation(why.boxes)[:7]:
        box = plt.Rectangle((left, top), right - left, bottom - top, fill=False, color=BLUE)
        patches.add_patch(box)
    vector.plot(model.transform(PHOTO)[0], color=BLUE, linewidth=0.2)
    bars = classes.barh(model.classes, model.decision_function(PHOTO)[0], color=BLUE)
    bars[model.classes.index(why.label)].set_color("#dc1e0a")
    classes.invert_yaxis()
    classes.set(xticks=[], frame_on=False)
    classes.tick_params(length=0)
    heat.imshow(photo.convert("L"), "gray", vmin=-200, vmax=220, extent=(0, 1, 1, 0))
    strength = why.heat / abs(why.heat).max()
    heat.imshow(strength, "bwr", vmin=-1, vmax=1, alpha=0.8 * abs(strength), extent=(0, 1, 1, 0))
    titles = "Patches", "Their Fisher vector", "Linear SVMs' scores", f"Why {why.label}"
    for panel, title in zip((patches, vector, classes, heat), titles, strict=True):
        panel.set_title(title, size=11)
        panel.axis(panel is classes)
    return rendered(figure)


def report() -> Image.Image:
    """The first ten labels to check, above the confusion matrix."""
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(offline=True, viewport={"width": 860, "height": 900})
        page.goto(Path("runs/grouped/report.html").resolve().as_uri())
        hidden = "#errors figure:nth-of-type(n + 11), #corrections"
        page.add_style_tag(content=f"{hidden} {{ display: none }}")
        first, last = (page.locator(part).bounding_box() for part in ("#errors", "#matrix"))
        top, bottom = first["y"] - 12, last["y"] + last["height"] + 12
        clip = {"x": 0, "y": top, "width": 860, "height": bottom - top}
        return Image.open(io.BytesIO(page.screenshot(full_page=True, clip=clip)))


def main() -> None:
    save(leaves(), "leaves")
    save(overview(fvsvm.load("runs/final")), "overview")
    save(report(), "report")
    heat = Image.open("maps/oak.jpg.heat.png")
    save(heat.resize((heat.width * 2 // 3, heat.height * 2 // 3)), "heat")


if __name__ == "__main__":
    main()
