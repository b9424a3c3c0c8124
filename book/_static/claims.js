// The filter on the claims page. Its state is kept in the address, so a view can be shared.
document.addEventListener("DOMContentLoaded", () => {
  const form = document.querySelector(".claim-filter");
  if (!form) return;
  const fields = [...form.querySelectorAll("[name]")];
  const cards = [...document.querySelectorAll(".claim")];
  const sections = new Set(cards.map((card) => card.closest("section")));
  const textOf = (card) =>
    [...card.querySelectorAll("p, dd")].map((node) => node.textContent).join(" ").toLowerCase();

  const matches = (card, { name, value }) =>
    name === "words"
      ? value.toLowerCase().split(/\s+/).every((word) => textOf(card).includes(word))
      : card.dataset[name] === value;

  function apply() {
    const chosen = fields.filter((field) => field.value);
    for (const card of cards) card.hidden = !chosen.every((field) => matches(card, field));
    for (const section of sections) {
      section.hidden = !section.querySelector(".claim:not([hidden])");
      const entry = document.querySelector(`.bd-sidebar-secondary a[href="#${section.id}"]`);
      if (entry) entry.parentElement.hidden = section.hidden;
    }
    const visibleCards = cards.filter((card) => !card.hidden);
    form.querySelector("[role=status]").textContent = `${visibleCards.length} of ${cards.length} claims`;
    for (const badge of document.querySelectorAll(".tally .verdict")) {
      const hasVerdict = (card) => card.querySelector(".verdict").className === badge.className;
      badge.textContent = badge.textContent.replace(/\d+$/, visibleCards.filter(hasVerdict).length);
    }
    const address = new URL(location);
    address.search = new URLSearchParams(chosen.map(({ name, value }) => [name, value]));
    history.replaceState(null, "", address);
  }

  const asked = new URLSearchParams(location.search);
  for (const field of fields) {
    field.value = asked.get(field.name) ?? "";
    if (field.selectedIndex < 0) field.value = ""; // The menu has no such choice.
  }
  form.addEventListener("input", apply);
  form.addEventListener("reset", () => setTimeout(apply)); // The event precedes the reset.
  form.addEventListener("submit", (event) => event.preventDefault());
  form.hidden = false;
  apply();
});
