// The theme ranks by rare words, which puts `aliasing_nan` before `aliasing`. Here a section whose
// title is the very query comes first, and then a clause whose short name it is.
window.Worker = class extends Worker {
  static QUERY = 2;
  static RESULT = 3;
  queries = [];

  constructor(url) {
    super(url);
    this.addEventListener("message", ({ data: message }) => {
      if (message.type === this.constructor.RESULT) this.rank(message.data.items, this.queries.shift());
    });
  }

  postMessage(message) {
    if (message.type === this.constructor.QUERY) {
      message.data = message.data.replace(/(^|\s)--/g, "$1"); // an option, not a word to leave out
      this.queries.push(message.data.trim().toLowerCase());
    }
    super.postMessage(message);
  }

  // Each page's sections come as a group.
  rank(pages, query) {
    const best = pages.flat().reduce((most, each) => Math.max(most, each.score), 1);
    for (const sections of pages) {
      for (const section of sections) {
        const title = section.title.replace(/<[^>]*>/g, "").toLowerCase();
        if (title === query) section.score += 2 * best;
        else if (title.endsWith(`.${query}`)) section.score += best;
      }
      sections.sort((a, b) => b.score - a.score);
    }
    pages.sort((a, b) => b[0].score - a[0].score);
  }
};

// The theme searches when a key is released, and a paste with the mouse releases none.
document.addEventListener("input", ({ target }) => {
  if (target.matches("[data-md-component=search-query]")) target.dispatchEvent(new KeyboardEvent("keyup"));
});
