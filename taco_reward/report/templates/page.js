// SPDX-License-Identifier: Apache-2.0
// The gallery's filters. The form's fields, the charts' zoom among them, are kept in the URL's fragment.
"use strict";
const PAGE = 96; // rollouts
const [form, count, more, gallery] = ["filters", "count", "more", "gallery"].map((id) => document.getElementById(id));
const fields = [...form.elements].filter((field) => field.name);
const plain = (text) => text.replace(/\s+/g, " ").trim().toLowerCase();
const pieces = (node) => (node.nodeType === Node.TEXT_NODE ? node.data : [...node.childNodes].map(pieces).join(" "));
const textOf = (node) => plain(pieces(node));
const groups = [...gallery.children].map((node) => {
  const prompt = textOf(node.querySelector("header"));
  const cards = [...node.querySelectorAll("article")].map((card) => ({ node: card, text: textOf(card) }));
  return { node, prompt, cards };
});
let limit = PAGE;

function update() {
  const wanted = Object.fromEntries(new FormData(form));
  const text = plain(wanted.text);
  const has = (node, ...keys) => keys.every((key) => !wanted[key] || wanted[key] === node.dataset[key]);
  let [found, matches, shown, cut] = [0, 0, 0, false];
  for (const { node, prompt, cards } of groups) {
    const step = Number(node.dataset.step);
    const fits = has(node, "run", "split", "source", "signal") && step >= (wanted.from || 0) && step <= (wanted.to || Infinity);
    const hits = cards.filter(
      (card) => fits && has(card.node, "outcome", "mark", "format") && (prompt.includes(text) || card.text.includes(text)),
    );
    node.hidden = !hits.length || shown >= limit;
    found += hits.length > 0;
    matches += hits.length;
    cut ||= hits.length > 0 && node.hidden;
    if (node.hidden) continue;
    shown += wanted.only ? hits.length : cards.length;
    for (const card of cards) {
      card.node.hidden = Boolean(wanted.only) && !hits.includes(card);
      card.node.classList.toggle("match", !wanted.only && hits.length < cards.length && hits.includes(card));
    }
  }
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
gallery.addEventListener("click", ({ target }) => {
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
