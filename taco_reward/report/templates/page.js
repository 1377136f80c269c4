"use strict";
const PAGE = 48;
const [form, count, more] = ["filters", "count", "more"].map((id) => document.getElementById(id));
const cards = Array.from(document.querySelectorAll("article"), (node) => ({
  node,
  text: Array.from(node.querySelectorAll(".text"), (part) => part.textContent).join("\n").toLowerCase(),
}));
let limit = PAGE;

function update() {
  const wanted = Object.fromEntries(new FormData(form));
  const text = wanted.text.trim().toLowerCase();
  let matches = 0;
  for (const card of cards) {
    const data = card.node.dataset;
    const fits =
      ["run", "split", "outcome", "mark"].every((key) => !wanted[key] || wanted[key] === data[key]) &&
      Number(data.step) >= Number(wanted.from || 0) &&
      Number(data.step) <= Number(wanted.to || Infinity) &&
      card.text.includes(text);
    card.node.hidden = !(fits && ++matches <= limit);
  }
  count.textContent = `${matches} of ${cards.length} match`;
  more.hidden = matches <= limit;
}

form.addEventListener("submit", (event) => event.preventDefault());
form.addEventListener("input", () => {
  limit = PAGE;
  update();
});
more.addEventListener("click", () => {
  limit += PAGE;
  update();
});
document.getElementById("gallery").addEventListener("click", ({ target }) => {
  if (target.matches("img")) target.classList.toggle("large");
});
update();
