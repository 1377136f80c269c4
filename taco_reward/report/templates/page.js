// SPDX-License-Identifier: Apache-2.0
// The gallery's filters. The form's fields, the charts' zoom among them, are kept in the URL's fragment.
"use strict";
const PAGE = 96; // rollouts
const [form, count, more, gallery] = ["filters", "count", "more", "gallery"].map((id) => document.getElementById(id));
const fields = [...form.elements].filter((field) => field.name);
const plain = (text) => text.replace(/\s+/g, " ").trim().toLowerCase();
const pieces = (node) => (node.nodeType === Node.TEXT_NODE ? node.data : [...node.childNodes].map(pieces).join(" "));
const texts = new Map(); // made at the first search, so that a full page opens sooner
const textOf = (node) => texts.get(node) ?? texts.set(node, plain(pieces(node))).get(node);
const groups = [...gallery.children].map((node) => ({ node, prompt: node.firstElementChild, cards: [...node.querySelectorAll("article")] }));
let limit = PAGE;

// Those that match come first, or in a group of 64 they could lie screens below the prompt.
function arrange(cards, hits, only) {
  const order = [...hits, ...cards.filter((card) => !hits.includes(card))];
  const box = cards[0].parentNode;
  if (order.some((card, n) => box.children[n] !== card)) box.append(...order);
  for (const card of cards) {
    card.hidden = only && !hits.includes(card);
    card.classList.toggle("match", !only && hits.length < cards.length && hits.includes(card));
  }
}

// Marks the text that was searched for, and scrolls a long passage to it.
function highlight(text) {
  const pattern = new RegExp(text.replace(/[^\w\s]/g, "\\$&").replace(/ /g, "\\s+"), "i");
  const passages = text ? [...gallery.querySelectorAll(".group:not([hidden]) pre")] : [];
  const ranges = passages.flatMap((passage) => {
    const found = pattern.exec(passage.textContent);
    if (!found) return [];
    const range = new Range();
    range.setStart(passage.firstChild, found.index);
    range.setEnd(passage.firstChild, found.index + found[0].length);
    return [range];
  });
  // All are measured before any moves, or each would wait for a layout of its own.
  const moves = ranges.map((range) => {
    const passage = range.startContainer.parentNode;
    return [passage, passage.scrollTop + range.getBoundingClientRect().top - passage.getBoundingClientRect().top - 40];
  });
  for (const [passage, top] of moves) passage.scrollTop = top;
  CSS.highlights?.set("found", new Highlight(...ranges));
}

function update() {
  const wanted = Object.fromEntries(new FormData(form));
  const text = plain(wanted.text);
  const has = (node, ...keys) => keys.every((key) => !wanted[key] || wanted[key] === node.dataset[key]);
  const hasOutcome = (card) => has(card, "outcome") || wanted.outcome === card.dataset.error;
  let [found, matches, shown, cut] = [0, 0, 0, false];
  for (const { node, prompt, cards } of groups) {
    const step = Number(node.dataset.step);
    const fits = has(node, "run", "split", "source", "signal") && step >= (wanted.from || 0) && step <= (wanted.to || Infinity);
    const says = (card) => !text || textOf(prompt).includes(text) || textOf(card).includes(text);
    const hits = cards.filter((card) => fits && hasOutcome(card) && has(card, "mark", "format") && says(card));
    node.hidden = !hits.length || shown >= limit;
    found += hits.length > 0;
    matches += hits.length;
    cut ||= hits.length > 0 && node.hidden;
    if (node.hidden) continue;
    shown += wanted.only ? hits.length : cards.length;
    arrange(cards, hits, Boolean(wanted.only));
  }
  gallery.hidden = false;
  highlight(text);
  const [some, all] = [found, groups.length].map((number) => number.toLocaleString("en"));
  count.value = `${some} of the ${all} groups ${count.dataset.scope}, with ${matches.toLocaleString("en")} matching ${matches === 1 ? "rollout" : "rollouts"}`;
  more.hidden = !cut;
}

function writeUrl() {
  const set = [...new FormData(form)].filter(([, value]) => value);
  history.replaceState(null, "", `#${new URLSearchParams(set)}`);
}

function readUrl() {
  const given = new URLSearchParams(location.hash.slice(1));
  for (const field of fields) {
    const value = given.get(field.name) ?? "";
    if (field.type === "checkbox") field.checked = Boolean(value);
    // A choice that this page lacks must match nothing, rather than be dropped without a word.
    else if (field.options && ![...field.options].some((option) => option.value === value)) field.add(new Option(value, value, false, true));
    else field.value = value;
  }
  limit = PAGE;
  update();
  document.dispatchEvent(new Event("zoom"));
  if (fields.some((field) => form.contains(field) && given.get(field.name))) go("episodes");
}

function go(id) {
  const heading = document.getElementById(id);
  heading.focus({ preventScroll: true });
  heading.scrollIntoView();
}

form.addEventListener("submit", (event) => event.preventDefault());
form.addEventListener("input", () => {
  limit = PAGE;
  update();
  writeUrl();
  // The form stays in view as the gallery scrolls, and the first match is back at its top.
  scrollBy(0, Math.min(0, gallery.getBoundingClientRect().top - form.getBoundingClientRect().bottom));
});
document.getElementById("clear").addEventListener("click", () => {
  for (const field of fields.filter((field) => form.contains(field))) {
    if (field.type === "checkbox") field.checked = false;
    else field.value = "";
  }
  form.dispatchEvent(new Event("input"));
});
more.addEventListener("click", () => {
  const waiting = groups.filter((group) => group.node.hidden);
  limit += PAGE;
  update();
  // The button moves away or vanishes, so the keyboard goes on from the first new group.
  const { node } = waiting.find((group) => !group.node.hidden) ?? {};
  node?.setAttribute("tabindex", "-1");
  node?.focus();
});
document.addEventListener("click", ({ target }) => {
  const picture = target.closest(".picture");
  picture?.setAttribute("aria-pressed", picture.getAttribute("aria-pressed") !== "true");
});
document.querySelector("nav").addEventListener("click", (event) => {
  if (!event.target.hash) return;
  event.preventDefault(); // a plain jump would overwrite the filters
  go(event.target.hash.slice(1));
});
addEventListener("hashchange", readUrl);
readUrl();
