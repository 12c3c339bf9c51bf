"use strict";
// The page's data, and the small elements that all its parts use. Text only ever enters through text nodes.
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const number = (count) => count.toLocaleString("en");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const WEB_ADDRESS = /(https?:\/\/[^\s<>"'`]*[^\s<>"'`.,;:!?)\]])/;

// Children may be nested in lists. Those that are empty or false are left out.
function fill(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter(Boolean));
  return node;
}

function element(tag, attributes, ...children) {
  return build(document.createElement(tag), attributes, children);
}

function svg(tag, attributes, ...children) {
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function build(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false) node.setAttribute(name, value);
  }
  return fill(node, children);
}

// A square in the colour that the style sheet gives this status.
const coloured = (status) => element("i", { "data-kind": status });

// A button that changes the view. It keeps the focus when it is drawn anew under the same id.
function viewButton(id, changes, attributes, ...children) {
  const button = element("button", { id, ...attributes }, children);
  button.addEventListener("click", () => changeView(changes));
  return button;
}

// The parts of a text, with each web address in it as a link. An issue's address alone becomes its number.
function withLinks(text) {
  const issue = text.match(/^\S+\/(?:issues|pull|merge_requests)\/(\d+)\S*$/);
  const link = (href) =>
    element("a", { href, rel: "noreferrer" }, issue && href === text ? `#${issue[1]}` : href);
  return text.split(WEB_ADDRESS).map((part, at) => (at % 2 ? link(part) : part));
}
