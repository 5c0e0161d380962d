// Builds and updates elements. Strings only ever become text nodes, so none is read as markup.

const SVG_TAGS = new Set(["svg", "rect", "line", "circle", "path"]);

export function element(tag, attributes, ...children) {
  const made = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value != null) made.setAttribute(name, value);
  }
  made.append(...present(children));
  return made;
}

// Changes only what differs, so that focus, a selection and a click under way all survive.
export function show(parent, ...children) {
  const wanted = present(children).map((each) => (each instanceof Node ? each : new Text(each)));
  wanted.forEach((node, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(node);
    else if (old.nodeName !== node.nodeName) old.replaceWith(node);
    else if (!old.isEqualNode(node)) update(old, node);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

function update(old, node) {
  if (old instanceof Text) {
    old.data = node.data;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!node.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of node.attributes) old.setAttribute(name, value);
  show(old, ...node.childNodes);
}

const present = (children) => children.flat(Infinity).filter(Boolean);

// Isolated, so that right-to-left text cannot reorder the words around it.
export const userText = (text) => element("bdi", {}, text);
export const whole = (number) => Math.round(number).toLocaleString("en");
export const counted = (number, noun) => `${whole(number)}\u00a0${noun}${number === 1 ? "" : "s"}`;
export const percent = (share, digits = 0) => `${(100 * share).toFixed(digits)}%`;
export const capitalised = (text) => text[0].toUpperCase() + text.slice(1);

export function verdict([kind, words, arm]) {
  const parts = arm === null ? [capitalised(words)] : [userText(arm), element("span", {}, ` ${words}`)];
  return element("p", { class: `verdict ${kind}` }, parts);
}

export function tags({ overrides, troubles }) {
  return [
    overrides.map((label) => element("span", { class: "tag" }, label)),
    troubles.map((label) => element("span", { class: "tag trouble" }, label)),
  ];
}
