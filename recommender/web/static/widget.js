// Fills each element that has data-recommender="READER TOKEN" with recommended articles, and reports the page view and
// its reading time. See docs/widget.md.
(() => {
  "use strict";
  if (window.recommender?.fill) return; // the tag is on the page twice

  const SERVICE = new URL("v1/reader/", document.currentScript.src);
  const TIMEOUT_MS = 3000;
  const RETRY_SECONDS = [1, 5, 20, 60];
  const SEEN_MS = 1000;
  const LOOK_MS = 250;
  const GRID = [1 / 8, 3 / 8, 5 / 8, 7 / 8]; // the points, across and down a card, at which it may be covered
  const MODULES = 20; // in one call
  const OWN_ARTICLES = 50; // of an element's own content, which are sent as the editors' slate
  const ANONYMOUS = "anonymous"; // in place of a token
  const READER_KEY = "recommender:reader";
  const CLICKS_KEY = "recommender:clicks";
  const CLICK_KEPT_MS = 10 * 60_000; // for its page to open
  const IDLE_MS = 90_000; // without a scroll, a key or the pointer, after which the reader has gone
  const MOST_READ_SECONDS = 3600;
  const NO_BOX = 'script, meta, [data-count="0"]'; // these only report the page view

  // :where() has no specificity, so any rule of the page's own wins. A constructed sheet needs nothing from a CSP.
  const STYLE = `
    :where(.recommender-list) {
      display: grid; gap: 1.25em; margin: 0; padding: 0; list-style: none;
      grid-template-columns: repeat(auto-fill, minmax(min(var(--recommender-width, 13em), 100%), 1fr));
    }
    :where(.recommender-link) { display: grid; gap: 0.4em; color: inherit; text-decoration: none; overflow-wrap: anywhere; }
    :where(.recommender-link:hover .recommender-title) { text-decoration: underline; }
    :where(.recommender-image) { width: 100%; aspect-ratio: 16 / 9; object-fit: cover; }
    :where(.recommender-title) { font-weight: bold; }
    :where(.recommender-teaser) { font-size: 0.9em; opacity: 0.8; }`;

  // element -> {reader: whom it is for, call: the one whose answer it awaits, restore: takes its cards away,
  //             shown: the ids of their articles, own: those of its own content}
  const states = new WeakMap();
  const reported = new Set(); // this page's reads, each as a reader and an article
  let waiting = []; // the modules that will share the next call
  let reading = null; // times the article on the screen, if a card led to it
  let ownToken = null; // an anonymous reader's
  let thisPage = null; // {url, article: the id of the article that has that URL, found: resolves once that is known}

  // A body of plain text needs no preflight, and keepalive lets a call outlive the page.
  const post = (call, body, options) =>
    fetch(new URL(call, SERVICE), { method: "POST", body: JSON.stringify(body), credentials: "omit", ...options });

  const deadline = ({ dataset }) => AbortSignal.timeout(Number(dataset.timeout) || TIMEOUT_MS);

  // Reports count once however often they are sent. A refusal, such as a 409, is final. Resolves to the
  // answer's body, if it has one.
  async function report(call, body) {
    for (const seconds of [...RETRY_SECONDS, null]) {
      const response = await post(call, body, { keepalive: true }).catch(() => null);
      const answer = await response?.json().catch(() => null); // reading it frees the browser's allowance for keepalive
      if (seconds === null || (response && response.status < 500 && response.status !== 429)) return answer;
      const wait = Math.max(seconds, Number(response?.headers.get("Retry-After")) || 0);
      await new Promise((resolve) => setTimeout(resolve, 1000 * wait));
    }
  }

  function webAddress(text) {
    if (typeof text !== "string" || !text.trim()) return null;
    try {
      const url = new URL(text, document.baseURI);
      return ["http:", "https:"].includes(url.protocol) ? url.href : null;
    } catch {
      return null;
    }
  }

  function make(tag, name, properties, ...children) {
    const node = Object.assign(document.createElement(tag), { className: `recommender-${name}` }, properties);
    node.append(...children.filter(Boolean)); // a string becomes text, never markup
    return node;
  }

  function card(item, clicked) {
    const src = webAddress(item.metadata.image);
    const teaser = item.metadata.teaser;
    const link = make(
      "a",
      "link",
      { href: webAddress(item.url) },
      src && make("img", "image", { alt: "", loading: "lazy", src, onerror: (event) => event.target.remove() }),
      make("span", "title", { dir: "auto" }, item.title || item.article_id),
      typeof teaser === "string" && teaser && make("span", "teaser", { dir: "auto" }, teaser),
    );
    link.addEventListener("click", clicked, true); // Enter, a tap and Ctrl-click too
    link.addEventListener("auxclick", (event) => event.button === 1 && clicked(), true);
    const node = make("li", "item", null, link);
    node.dataset.articleId = item.article_id;
    if (item.variant_id) node.dataset.variantId = item.variant_id;
    return node;
  }

  // Returns the element that stands for a card on the screen. With `display: contents` that is its largest part.
  function boxOf(node) {
    if (getComputedStyle(node).display !== "contents") return node;
    const area = (box) => box.offsetWidth * box.offsetHeight;
    return [...node.children].map(boxOf).sort((a, b) => area(b) - area(a))[0] ?? node;
  }

  // Says whether half of a card's box is in the window with nothing over it. For a taller box, half the window will do.
  function isUncovered(node, box) {
    if (box.checkVisibility?.({ checkOpacity: true, checkVisibilityCSS: true }) === false) return false;
    const { left, top, right, bottom, width, height } = box.getBoundingClientRect();
    const [x, y] = [Math.max(left, 0), Math.max(top, 0)];
    const [across, down] = [Math.min(right, innerWidth) - x, Math.min(bottom, innerHeight) - y];
    const onTop = GRID.flatMap((i) => GRID.map((j) => node.getRootNode().elementFromPoint?.(x + i * across, y + j * down)));
    const share = onTop.filter((one) => node.contains(one)).length / onTop.length;
    return share > 0 && share * across * down >= (width * Math.min(height, innerHeight)) / 2;
  }

  // Activates each card once half of it has been in view for a second. `hurry` ends the wait for those in view now:
  // after a quick click, the clicked card must not be the only one that counts. `stop` drops those still waiting.
  function watch(cards, activate) {
    const unseen = new Map([...cards.keys()].map((node) => [node, 0])); // card -> milliseconds in view
    const inWindow = new Set(); // of those cards and their parts, whether or not they are covered
    const partsOf = (node) => [node, ...node.querySelectorAll("*")];
    let timer = null;

    function look(elapsed) {
      const seen = [];
      for (const [node, before] of unseen) {
        const box = boxOf(node);
        unseen.set(node, !document.hidden && inWindow.has(box) && isUncovered(node, box) ? before + elapsed : 0);
        if (unseen.get(node) < SEEN_MS) continue;
        seen.push(cards.get(node));
        unseen.delete(node);
        for (const part of partsOf(node)) {
          observer.unobserve(part);
          inWindow.delete(part);
        }
      }
      if (seen.length) activate(seen);
      if (!unseen.size || !inWindow.size) timer = clearInterval(timer);
    }

    const observer = new IntersectionObserver(
      (entries) => {
        for (const { target, isIntersecting, intersectionRatio, intersectionRect } of entries) {
          const enough = intersectionRatio >= 0.5 || intersectionRect.height >= innerHeight / 2; // a very tall card
          if (isIntersecting && enough) inWindow.add(target);
          else inWindow.delete(target);
        }
        if (inWindow.size) timer ??= setInterval(look, LOOK_MS, LOOK_MS);
      },
      { threshold: [0, 0.1, 0.2, 0.3, 0.4, 0.5] },
    );
    for (const part of [...cards.keys()].flatMap(partsOf)) observer.observe(part);
    return {
      hurry: () => look(SEEN_MS),
      stop() {
        observer.disconnect();
        unseen.clear();
        clearInterval(timer);
      },
    };
  }

  // Puts cards in place of the element's own content, and returns a function that undoes it.
  function show(element, items, { token, defer }) {
    const cards = new Map(); // card -> impression id
    for (const item of items) {
      const clicked = () => {
        checkReader(element); // the page may have changed the token during this very click
        if (!element.contains(list)) return;
        report("clicks", { token, impression_id: item.impression_id });
        if (element.dataset.readingTime !== "false") swapClick(item.article_id, item.impression_id);
        watcher?.hurry();
      };
      cards.set(card(item, clicked), item.impression_id);
    }
    const own = [...element.childNodes];
    const list = make("ol", "list", null, ...cards.keys());
    list.dataset.recommenderCards = "";
    element.replaceChildren(list);
    const watcher = defer ? watch(cards, (ids) => report("activations", { token, impression_ids: ids })) : null;
    return () => {
      watcher?.stop();
      list.replaceWith(...own); // does nothing if the page has put something else there since
    };
  }

  function clear(state) {
    state.restore?.();
    state.restore = state.shown = null;
  }

  const fire = (element, name, detail) => element.dispatchEvent(new CustomEvent(`recommender:${name}`, { bubbles: true, detail }));

  function announce(element, name, detail) {
    element.dataset.recommenderState = name;
    fire(element, name, detail);
  }

  // Returns an element's token. An anonymous reader's is made up here, and kept for later pages if the browser allows.
  function tokenOf({ dataset }) {
    if (dataset.recommender !== ANONYMOUS) return dataset.recommender;
    if (!ownToken) {
      const digits = Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => byte.toString(16).padStart(2, "0"));
      ownToken = `${ANONYMOUS}.${digits.join("")}`;
      try {
        ownToken = localStorage.getItem(READER_KEY) ?? ownToken;
        localStorage.setItem(READER_KEY, ownToken);
      } catch {
        // The reader is then new on each page.
      }
    }
    return ownToken;
  }

  // Asks which article this page is, once for each URL. After a failure it is taken to be none.
  function findPage(element) {
    const url = document.querySelector('link[rel~="canonical"]')?.href || location.href;
    if (thisPage?.url !== url) {
      const page = (thisPage = { url });
      page.found = post("article", { token: tokenOf(element), url }, { signal: deadline(element) })
        .then((response) => response.json())
        .then(({ article_id }) => (page.article = article_id))
        .catch(() => null);
    }
    return thisPage.found;
  }

  // Returns the articles that an element names. An anonymous one that names none stands for the page's own.
  function named({ dataset: { recommender, read, relatedTo } }) {
    const own = recommender === ANONYMOUS && !read && !relatedTo ? thisPage?.article : null;
    return { read: read || own, relatedTo: relatedTo === "" ? own : relatedTo };
  }

  // A token's `sub`, which a renewed one shares. One that cannot be read is like no other.
  function readerOf(token) {
    try {
      const claims = atob(token.split(".")[1].replaceAll("-", "+").replaceAll("_", "/"));
      return JSON.parse(new TextDecoder().decode(Uint8Array.from(claims, (byte) => byte.charCodeAt(0)))).sub;
    } catch {
      return Symbol.for(token);
    }
  }

  // If the token now names another reader, or nobody, drops the last reader's cards and call. Says whether it did.
  function changeReader(element) {
    const state = states.get(element);
    const reader = readerOf(tokenOf(element));
    if (reader === state.reader) return false;
    Object.assign(state, { reader, call: null });
    clear(state);
    return true;
  }

  function checkReader(element) {
    if (changeReader(element) && element.dataset.recommenderState !== "fallback") {
      announce(element, "fallback", { reason: "the reader has changed" });
    }
  }

  const tokens = new MutationObserver((changes) => changes.forEach(({ target }) => checkReader(target)));

  function stateOf(element) {
    if (!states.has(element)) {
      states.set(element, {});
      tokens.observe(element, { attributeFilter: ["data-recommender"] });
      // A copy of a filled element, as page caches make, has cards that may be anyone's.
      element.querySelector(":scope > [data-recommender-cards]")?.remove();
    }
    return states.get(element);
  }

  // Returns the impression whose card was last clicked for an article, and keeps another in its place, or none.
  // The article may open in a new tab, so this is in localStorage, which a browser may deny.
  function swapClick(article, impression) {
    try {
      const recent = JSON.parse(localStorage.getItem(CLICKS_KEY) ?? "[]").filter(({ at }) => Date.now() - at < CLICK_KEPT_MS);
      const kept = recent.filter((one) => one.article !== article);
      if (impression) kept.push({ article, impression, at: Date.now() });
      if (kept.length) localStorage.setItem(CLICKS_KEY, JSON.stringify(kept));
      else localStorage.removeItem(CLICKS_KEY);
      return recent.find((one) => one.article === article)?.impression;
    } catch {
      return undefined;
    }
  }

  // Counts the time for which the page is visible and its reader is not idle, and reports the total whenever they leave.
  function timeReading(token, impression) {
    const ending = new AbortController();
    let since = document.hidden ? null : performance.now();
    let [total, sent] = [0, 0];

    function count() {
      const now = performance.now();
      if (since !== null) total += Math.min(now - since, IDLE_MS);
      since = document.hidden ? null : now;
    }

    function send() {
      count();
      const value = Math.min(Math.round(total / 100) / 10, MOST_READ_SECONDS);
      if (value > sent) report("outcomes", { token, impression_id: impression, name: "read_seconds", value });
      sent = value;
    }

    const options = { signal: ending.signal, passive: true, capture: true };
    for (const name of ["scroll", "keydown", "pointerdown", "pointermove"]) addEventListener(name, count, options);
    for (const name of ["visibilitychange", "pagehide"]) addEventListener(name, send, options);
    return {
      stop() {
        send();
        ending.abort();
      },
    };
  }

  // Reports the article that an element names as read. A page that is prerendered may never be viewed, so it waits.
  function reportRead(element) {
    if (document.prerendering) {
      document.addEventListener("prerenderingchange", () => reportRead(element), { once: true });
      return;
    }
    const token = tokenOf(element);
    const { read, relatedTo } = named(element);
    const article = read || relatedTo;
    if (!token || !article) return;
    const impression = swapClick(article);
    if (impression || reading?.article !== article) {
      reading?.stop();
      reading = impression && { article, ...timeReading(token, impression) };
    }
    const key = JSON.stringify([String(readerOf(token)), article]);
    if (reported.has(key)) return;
    reported.add(key);
    report("reads", { token, reads: [{ article_id: article }] }).then((answer) => {
      if (answer?.recorded) fire(element, "read", { article_id: article });
    });
  }

  // Returns the ids of the articles in an element's own content, if it marks any. Cards may have taken its place since.
  function ownArticles(element) {
    const state = stateOf(element);
    if (!element.querySelector(":scope > [data-recommender-cards]")) {
      const ids = [...element.querySelectorAll("[data-article-id]")].map(({ dataset }) => dataset.articleId);
      state.own = [...new Set(ids)].filter(Boolean).slice(0, OWN_ARTICLES);
    }
    return state.own?.length ? state.own : undefined;
  }

  function question(element) {
    const { dataset } = element;
    const { read, relatedTo } = named(element);
    const json = (name) => {
      try {
        return dataset[name] ? JSON.parse(dataset[name]) : undefined;
      } catch {
        throw new Error(`data-${name.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`)} is not JSON`);
      }
    };
    // The read may be committed only after this request is answered. What it is related to is never offered anyway.
    const alsoExcluded = read && read !== relatedTo;
    return {
      token: tokenOf(element),
      count: json("count") ?? 3,
      placement: dataset.placement || undefined,
      where: json("where"),
      where_not: json("whereNot"),
      max_age_hours: json("maxAgeHours"),
      exclude: alsoExcluded ? [read].concat(json("exclude") ?? []) : json("exclude"),
      related_to: relatedTo || undefined,
      editors_slate: ownArticles(element),
      defer: "defer" in dataset && dataset.defer !== "false",
      has_url: true,
    };
  }

  // Resolves to a module's items. The modules that are asked for in one task share a call for each reader.
  function ask(element, body) {
    if (!waiting.length) queueMicrotask(askTogether);
    const signal = deadline(element);
    return new Promise((resolve, reject) => {
      signal.addEventListener("abort", () => reject(signal.reason));
      waiting.push({ element, body, signal, resolve, reject });
    });
  }

  function askTogether() {
    const readers = new Map();
    for (const one of waiting) {
      const reader = readerOf(one.body.token);
      if (waiting.findLast(({ element }) => element === one.element) !== one) one.resolve([]); // it has asked again
      else readers.set(reader, [...(readers.get(reader) ?? []), one]);
    }
    waiting = [];
    for (const [reader, modules] of readers) askFor(reader, modules);
  }

  // Asks for one reader's modules, without the stories that the page's other boxes show them.
  async function askFor(reader, modules) {
    const others = [...document.querySelectorAll("[data-recommender]")].filter(
      (element) => states.get(element)?.reader === reader && !modules.some((one) => one.element === element),
    );
    const shown = others.flatMap((element) => states.get(element).shown ?? []);
    let size = MODULES;
    while (modules.length) {
      const some = modules.slice(0, size);
      const answers = await fetchModules(some, shown).catch((error) => error);
      if (answers.refused && some.length > 1) {
        size = 1; // One faulty element must not empty the others, and nothing was logged.
        continue;
      }
      modules = modules.slice(size);
      if (answers instanceof Error) some.forEach((one) => one.reject(answers));
      else {
        some.forEach((one, index) => one.resolve(answers[index].items));
        shown.push(...answers.flatMap(({ items }) => items.map((item) => item.article_id)));
      }
    }
  }

  // Resolves to an answer for each module.
  async function fetchModules(modules, shown) {
    const bodies = modules.map(({ body }) => (shown.length ? { ...body, exclude: shown.concat(body.exclude ?? []) } : body));
    const { token } = bodies[0];
    const page = { token, modules: bodies.map((one) => ({ ...one, token: one.token === token ? undefined : one.token })) };
    const alone = modules.length === 1;
    const response = await (alone ? post("recommendations", bodies[0], { signal: modules[0].signal }) : post("pages", page));
    const answer = await response.json();
    if (response.ok) return answer.modules ?? [answer];
    const refused = [400, 401, 413].includes(response.status);
    throw Object.assign(new Error(answer.detail ?? `status ${response.status}`), { refused });
  }

  // Resolves to the items shown, of which there are none if the element has its own content.
  async function fill(element) {
    if (element.dataset.recommender === ANONYMOUS) {
      stateOf(element); // so that `start` does not fill it too
      await findPage(element);
    }
    reportRead(element);
    if (element.matches(NO_BOX)) return [];
    const state = stateOf(element);
    const call = Symbol();
    changeReader(element);
    state.call = call;
    announce(element, "loading", {});
    checkReader(element); // a listener may have changed the token
    if (state.call !== call) return [];
    try {
      const body = question(element);
      if (!body.token) throw new Error("data-recommender holds no token");
      const items = (await ask(element, body)).filter((item) => webAddress(item.url)); // it may be malformed
      if (!items.length) throw new Error("no article is eligible and has a url");
      if (state.call !== call) return [];
      clear(state);
      state.restore = show(element, items, body);
      state.shown = items.map((item) => item.article_id);
      announce(element, "filled", { items });
      return items;
    } catch (error) {
      if (state.call !== call) return [];
      clear(state);
      const unreached = error.name === "TypeError" ? `; is the service up, and ${location.origin} in cors_origins?` : "";
      console.warn(`recommender: ${error.message}${unreached}`, element);
      announce(element, "fallback", { reason: error.message });
      return [];
    }
  }

  function start() {
    if (document.adoptedStyleSheets) {
      const sheet = new CSSStyleSheet();
      sheet.replaceSync(STYLE);
      document.adoptedStyleSheets = [sheet, ...document.adoptedStyleSheets];
    }
    for (const element of document.querySelectorAll("[data-recommender]")) if (!states.has(element)) fill(element);
  }

  window.recommender = { fill };
  if (document.readyState === "loading") document.addEventListener("DOMContentLoaded", start);
  else start();
})();
