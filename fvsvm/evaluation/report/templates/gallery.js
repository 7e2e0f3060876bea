// Opens the errors of a class or a pair, and enlarges a photo. Names and paths are only ever text.
const data = JSON.parse(document.getElementById("data").textContent);
const gallery = document.getElementById("gallery");
const zoom = document.getElementById("zoom");
const PAGE = 60;
const pictures = { ...data.pictures };
for (const image of document.querySelectorAll("img[data-sample]")) {
  pictures[image.dataset.sample] = image.src;
}

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const counted = (count) => count.toLocaleString("en");
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const nameOf = (number) => make("bdi", {}, data.names[number]);
const namesOf = (numbers) => numbers.flatMap((number, place) => [place ? ", " : "", nameOf(number)]);

function card([sample, rest, missed, extra, chance]) {
  const path = data.start + rest;
  const url = pictures[sample];
  const line = (word, numbers) => (numbers.length ? make("b", {}, word, ...namesOf(numbers)) : "");
  const verdict = data.multilabel
    ? [line("missed ", missed), line("extra ", extra)]
    : [...namesOf(missed), " ", line("taken for ", extra)];
  const file = make("small", { title: path }, url ? path.split(/[\\/]/).pop() : path);
  const caption = make("figcaption", {}, ...verdict, make("small", {}, `${percent(chance)} sure`), file);
  if (!url) return make("figure", {}, caption);
  const image = make("img", { src: url, alt: path });
  return make("figure", {}, make("button", { className: "picture", ariaLabel: "Enlarge" }, image), caption);
}

// The errors that miss one class, have one too many, or both. `total` includes those not listed.
function part(title, total, missed, extra) {
  const has = (numbers, wanted) => wanted === undefined || numbers.includes(Number(wanted));
  const found = data.mistakes.filter((each) => has(each[2], missed) && has(each[3], extra));
  found.sort((a, b) => (b[0] in pictures) - (a[0] in pictures));
  const cards = make("div", { className: "cards" });
  const more = make("button", { className: "action" }, "Show more");
  const showMore = () => {
    const shown = cards.childElementCount;
    cards.append(...found.slice(shown, shown + PAGE).map(card));
    more.hidden = cards.childElementCount === found.length;
  };
  more.addEventListener("click", showMore);
  showMore();
  const unlisted = total - found.length;
  const note = unlisted ? `${counted(unlisted)} more did not fit into this page.` : "";
  const heading = make("h3", {}, `${title}: ${counted(total)}`);
  return make("section", {}, heading, cards, make("p", { className: "note" }, more, " ", note));
}

function open(title, ...parts) {
  document.getElementById("gallery-title").replaceChildren(...title);
  document.getElementById("gallery-parts").replaceChildren(...parts);
  gallery.showModal();
  gallery.scrollTop = 0;
}

function openClass(number, missed, extra) {
  const titles = data.multilabel ? ["Missed", "Extra"] : ["Taken for another class", "Others taken for it"];
  open([nameOf(number)], part(titles[0], missed, number), part(titles[1], extra, undefined, number));
}

function openPair(missed, extra, total) {
  const words = data.multilabel ? " missed, with an extra " : " taken for ";
  const title = missed === undefined ? ["All errors"] : [nameOf(missed), words, nameOf(extra)];
  open(title, part("Samples", Number(total), missed, extra));
}

function enlarge(image) {
  Object.assign(zoom.querySelector("img"), { src: image.src, alt: image.alt });
  zoom.querySelector("p").textContent = image.alt;
  zoom.showModal();
}

document.addEventListener("click", ({ target, clientX, clientY }) => {
  const button = target.closest("button");
  const box = gallery.getBoundingClientRect();
  const isOutside = clientX < box.left || clientX > box.right || clientY < box.top || clientY > box.bottom;
  if (zoom.contains(target)) zoom.close();
  else if (target === gallery && isOutside) gallery.close();
  else if (button?.matches(".picture")) enlarge(button.firstElementChild);
  else if (button?.dataset.total) openPair(button.dataset.missed, button.dataset.extra, button.dataset.total);
});

// A tiny image is clearer with sharp pixels.
const sharpen = (image) => image.classList.toggle("tiny", image.naturalWidth < 64);
document.addEventListener("load", ({ target }) => target.matches?.("img") && sharpen(target), true);
[...document.images].filter((image) => image.complete).forEach(sharpen);
