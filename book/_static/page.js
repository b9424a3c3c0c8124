// Open a figure in a full-window dialog, download a notebook from disk, and close a phone's drawer when a link in it is followed.
document.addEventListener("DOMContentLoaded", () => {
  function openFigure(image) {
    const dialog = document.body.appendChild(document.createElement("dialog"));
    Object.assign(dialog, { className: "full-figure", ariaLabel: "Figure" });
    dialog.innerHTML = '<button aria-label="Close">×</button>';
    dialog.append(Object.assign(new Image(), { src: image.src, alt: image.alt }));
    dialog.onclick = () => dialog.close();
    dialog.onclose = () => dialog.remove();
    dialog.onkeydown = (event) => event.stopPropagation(); // The theme's arrow keys change page.
    dialog.showModal();
  }

  for (const image of document.querySelectorAll(".cell_output img:not(.sliders *, a *)")) {
    const link = document.createElement("a");
    Object.assign(link, { className: "figure-link", href: image.src, title: "Open the full figure" });
    image.replaceWith(link);
    link.append(image);
    link.onclick = (event) => {
      if (event.ctrlKey || event.metaKey) return; // The browser opens a new tab.
      event.preventDefault();
      openFigure(image);
    };
  }

  // From disk, a browser ignores the `download` attribute, so a script supplies the content.
  const download = document.querySelector("nav.buttons a[download]");
  if (download && location.protocol === "file:") {
    download.onclick = (event) => {
      event.preventDefault();
      window.saveNotebook = (text) =>
        Object.assign(document.createElement("a"), {
          href: URL.createObjectURL(new Blob([text], { type: "application/x-ipynb+json" })),
          download: decodeURIComponent(download.pathname.split("/").pop()),
        }).click();
      document.head.append(Object.assign(document.createElement("script"), { src: `${download.href}.js` }));
    };
  }

  document.addEventListener("click", ({ target }) => {
    target.closest("a[href^='#']")?.closest("dialog")?.close();
  });
});
