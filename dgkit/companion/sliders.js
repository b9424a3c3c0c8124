// The element initializes when it is attached, because notebooks add outputs after page load.
// It is the last child of its figure, so its siblings exist by then.
if (!customElements.get("dgkit-sliders")) {
  customElements.define("dgkit-sliders", class extends HTMLElement {
    connectedCallback() {
      const queryAll = (selector) => [...this.parentElement.querySelectorAll(selector)];
      const { sliders, frames } = JSON.parse(this.dataset.figure);
      // The browser's form restoration fires no event, so sessionStorage replaces it.
      const storageKey = JSON.stringify([location.pathname, sliders, Object.values(frames)[0].alts]);
      let storage = {};
      try { storage = sessionStorage; } catch { /* A sandboxed iframe denies access. */ }
      const storedIndices = storage[storageKey]?.split(",");
      const settings = queryAll(".setting");
      const inputs = sliders.map(({ label, texts, start }, i) => {
        const input = settings[i].querySelector("input") ??
          Object.assign(document.createElement("input"), {
            type: "range", max: texts.length - 1, value: storedIndices?.[i] ?? start,
            ariaLabel: label, autocomplete: "off",
          });
        input.dataset.lmSuppressShortcuts = true; // Otherwise JupyterLab takes the arrow keys.
        return settings[i].appendChild(input);
      });
      const getFrameKey = () => inputs.map((input) => input.value).join();
      const showFrame = () => {
        const frame = frames[getFrameKey()];
        queryAll("img").forEach((image, i) =>
          Object.assign(image, { src: frame.images[i], alt: frame.alts[i] }));
        queryAll(".readout")[0].textContent = frame.readout;
        inputs.forEach((input, i) => {
          input.ariaValueText = sliders[i].texts[input.value];
          settings[i].querySelector("b").textContent = input.ariaValueText;
        });
      };
      for (const input of inputs) {
        input.oninput = () => {
          showFrame();
          storage[storageKey] = getFrameKey();
        };
      }
      queryAll(".static-notice")[0]?.remove();
      showFrame();
    }
  });
}
