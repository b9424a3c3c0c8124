// Rank Sphinx's search results by how often a page uses the terms, add the glossary's entries,
// and quote the best sentence of each page. EXCERPTS and GLOSSARY come from excerpts.js.
document.addEventListener("DOMContentLoaded", () => {
  if (!document.querySelector(".bd-search-container #search-results")) return;

  const createElement = (tag, properties) => Object.assign(document.createElement(tag), properties);
  const loadScript = (src) =>
    new Promise((onload) => document.head.append(createElement("script", { src, onload })));
  const stemmer = new Stemmer();
  const stemCache = new Map();
  function getStem(word) {
    if (!stemCache.has(word)) stemCache.set(word, stemmer.stemWord(word));
    return stemCache.get(word);
  }
  const getStems = (text) =>
    splitQuery(text.toLowerCase()).filter((word) => !stopwords.includes(word)).map(getStem);

  // The score is 2 for the query as a phrase, 1 for all its words, and less for some of them.
  function scoreText(text, queryStems) {
    const stems = getStems(text);
    if (` ${stems.join(" ")} `.includes(` ${queryStems.join(" ")} `)) return 2;
    const matches = queryStems.filter((stem) => stems.some((other) => other.startsWith(stem)));
    return (matches.length / queryStems.length) ** 4 * (queryStems.length > 1 ? 1 : 0.1);
  }

  // A shorter term is a closer match. Longer terms are left to the glossary's page result.
  const findGlossaryEntries = (queryStems) =>
    GLOSSARY.filter(({ term }) => scoreText(term, queryStems) >= 1)
      .sort((a, b) => getStems(a.term).length - getStems(b.term).length)
      .slice(0, 3);

  // Pages score below 100. Above them come, in order: the best glossary entry, the pages that it
  // links to, an API object with the query as its name, and the other glossary entries.
  function rankResults(query, sphinxResults) {
    const queryStems = getStems(query);
    const entries = findGlossaryEntries(queryStems);
    const results = entries.map(({ url, term, definition }, index) => (
      { url, title: `Glossary: ${term}`, excerpt: definition, score: index ? 200 - index : 500 }
    ));
    const pageTitles = new Map(Search._index.docnames.map((name, i) => [name, Search._index.titles[i]]));
    for (const [name, title, hash, objectType, sphinxScore, sourcePath] of sphinxResults) {
      const page = `${name}.html`;
      if (objectType) {
        const isExact = `.${title}`.toLowerCase().endsWith(`.${query.trim().toLowerCase()}`);
        const excerpt = EXCERPTS[page]?.find(([anchor]) => `#${anchor}` === hash)?.[1];
        results.push({ url: page + hash, title, excerpt, score: isExact ? 300 : sphinxScore / 5 });
      } else if (pageTitles.has(name)) {
        const linkedUrl = entries[0]?.links.find((url) => url.split("#")[0] === page);
        const linkedAnchor = linkedUrl?.split("#")[1];
        const sentences = (EXCERPTS[page] ?? [])
          .map(([anchor, text]) => ({ anchor, text, score: scoreText(text, queryStems) }))
          .filter(({ score }) => score)
          .sort((a, b) => (b.anchor === linkedAnchor) - (a.anchor === linkedAnchor) || b.score - a.score);
        const anchor = linkedAnchor ?? sentences[0]?.anchor;
        const frequency = sentences.reduce((sum, { score }) => sum + score, 0);
        const pageScore = Math.log2(1 + frequency) + 2 * scoreText(pageTitles.get(name), queryStems);
        results.push({
          url: anchor ? `${page}#${anchor}` : page + hash,
          title: pageTitles.get(name),
          excerpt: sentences[0]?.text ?? EXCERPTS[page]?.[0]?.[1],
          score: (linkedUrl ? 400 : 0) + pageScore * (sourcePath.endsWith(".ipynb") ? 2 : 1),
        });
        pageTitles.delete(name); // One result per page.
      }
    }
    // A result is redundant if a better one has the same URL, or is a section of that URL.
    results.sort((a, b) => b.score - a.score);
    return results.filter(({ url }, index) =>
      results.findIndex((other) => `${other.url}#`.startsWith(`${url}#`)) === index);
  }

  // Sphinx calls this when its index has loaded.
  Search.query = async (query) => {
    await loadScript("_static/excerpts.js");
    const results = rankResults(query, Search._performSearch(...Search._parseQuery(query)));
    if (results.some(({ title, excerpt }) => `${title}${excerpt}`.includes("\\("))) {
      window.MathJax = { startup: { typeset: false } };
      await loadScript("_static/tex-svg-full.js");
      await MathJax.startup.promise;
    }
    for (const { url, title, excerpt = "" } of results) {
      Search.output.appendChild(createElement("li")).append(
        createElement("a", { href: url, innerHTML: title }),
        createElement("p", { className: "context", textContent: excerpt }),
      );
    }
    window.MathJax?.typeset?.([Search.output]);
    _finishSearch(results.length);
  };
});
