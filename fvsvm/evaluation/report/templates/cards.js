// The samples that the page has, and the card that shows one.
const data = JSON.parse($("#data").textContent);
const CARDS = 60; // at a time
const DISPUTES = 4; // on a card

// `disputes` are the wrong guess, or the missed and the extra labels, with their probabilities.
function readSample([id, rest, name, labels, disputes]) {
  const path = data.start + rest;
  const disputed = disputes.map(([number]) => number);
  return {
    id,
    path,
    labels,
    disputes,
    name: typeof name === "string" ? name : [...path].slice(-name).join(""),
    missed: labels.filter((each) => (data.multilabel ? disputed.includes(each) : disputed.length)),
    extra: disputed.filter((each) => !labels.includes(each)),
  };
}
const samples = new Map(data.samples.map((entry) => [entry[0], readSample(entry)]));

const nameOf = (number) => make("bdi", {}, data.names[number] ?? classNames[number]);
const namesOf = (numbers) => numbers.flatMap((each, place) => [place ? ", " : "", nameOf(each)]);

// At most a few lines of a long name, and the whole of it under the pointer.
function clamped(...children) {
  const element = make("span", { className: "clamp" }, ...children);
  element.title = element.textContent;
  return element;
}

function picture(id) {
  const image = make("img", { src: data.pictures[id], alt: samples.get(id).path });
  // A tiny image is clearer with sharp pixels.
  image.onload = () => image.classList.toggle("tiny", image.naturalWidth < 64);
  return image;
}

// A button that enlarges the sample, from where the others of `ids` can be stepped through.
function opener(id, ids) {
  const onclick = () => openView({ viewer: { ids, place: ids.indexOf(id) } });
  const [look, content] = id in data.pictures ? ["picture", picture(id)] : ["action", "Open"];
  return make("button", { className: `${look} open`, onclick }, content);
}

function disputeLine([number, chance], labels) {
  const kind = labels.includes(number) ? "missed" : "extra";
  const word = data.multilabel ? kind : "taken for";
  const name = clamped(`${word} `, nameOf(number));
  return make("div", { className: "dispute" }, name, make("small", {}, `${percent(chance)} likely`));
}

// The sample's labels, what the model makes of them, and what the reader has chosen.
function caption(id, most = Infinity) {
  const { labels, disputes } = samples.get(id);
  const choice = make("div", { className: "choice", dataset: { sample: id } });
  showChoice(choice);
  const own = labels.length ? namesOf(labels) : ["no label"];
  return [
    make("div", { className: "labels" }, clamped(...own)),
    ...disputes.slice(0, most).map((each) => disputeLine(each, labels)),
    disputes.length > most ? `and ${counted(disputes.length - most)} more` : "",
    choice,
  ];
}

function card(id, ids) {
  const { path } = samples.get(id);
  const file = make("small", { title: path }, data.pictures[id] ? path.split(/[\\/]/).pop() : path);
  return make("figure", {}, opener(id, ids), make("figcaption", {}, ...caption(id, DISPUTES), file));
}

function cardGrid(ids) {
  const cards = make("div", { className: "cards" });
  const more = make("button", { className: "action more", onclick: showMore }, "Show more");
  function showMore() {
    const shown = cards.childElementCount;
    cards.append(...ids.slice(shown, shown + CARDS).map((id) => card(id, ids)));
    more.hidden = cards.childElementCount === ids.length;
  }
  showMore();
  return make("div", {}, cards, more);
}

function showCards() {
  $("#suspects")?.replaceChildren(cardGrid(data.suspects));
  for (const [kind, pairs] of Object.entries(data.copies)) {
    const pairCards = (pair) => make("div", {}, ...pair.map((id) => card(id, pairs.flat())));
    $(`#${kind} .pairs`)?.replaceChildren(...pairs.map(pairCards));
  }
}
