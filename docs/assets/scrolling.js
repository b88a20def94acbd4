// Marks each table, formula and listing by whether it fits, so that site.css can say when it scrolls.
document.addEventListener("DOMContentLoaded", () => {
  const boxes = ".sheet, .formula, .cov-scroll, .md-typeset__scrollwrap, .highlight pre > code";
  for (const box of document.querySelectorAll(boxes)) {
    const measure = new ResizeObserver(() =>
      requestAnimationFrame(() => (box.dataset.fits = box.scrollWidth <= box.clientWidth + 1)));
    for (const each of [box, box.firstElementChild].filter(Boolean)) measure.observe(each);
  }
});
