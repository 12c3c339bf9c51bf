"use strict";
// Text from tests only ever enters a page through text nodes.
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const number = (count) => count.toLocaleString("en");

// Children that are empty or false are left out.
function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

// `kind` is an outcome, which the style sheet gives its colour.
function coloured(kind, node = element("i", {})) {
  node.dataset.kind = kind;
  return node;
}

// A link where the text is a web address, else the text.
function link(address, label) {
  if (!/^https?:\/\/\S+$/.test(address)) return address;
  const issue = address.match(/\/(?:issues|pull|merge_requests)\/(\d+)/);
  const text = label ?? (issue ? `#${issue[1]}` : address.replace(/^https?:\/\//, ""));
  return element("a", { href: address, title: address, rel: "noreferrer" }, text);
}

// The parts of a text, with each web address in it as a link.
function withLinks(text) {
  const parts = text.split(/(https?:\/\/[^\s<>"'`]*[^\s<>"'`.,;:!?)\]])/);
  return parts.map((part, at) => (at % 2 ? link(part, part) : part));
}
