// Fills each element that has data-recommender="READER TOKEN" with recommended articles. See docs/widget.md.
(() => {
  "use strict";
  if (window.recommender?.fill) return; // the tag is on the page twice

  const SERVICE = new URL("v1/reader/", document.currentScript.src);
  const TIMEOUT_MS = 3000;
  const RETRY_SECONDS = [1, 5, 20, 60];
  const SEEN_MS = 1000;
  const LOOK_MS = 250;

  // :where() has no specificity, so any rule of the page's own wins. A constructed sheet needs nothing from a CSP.
  const STYLE = `
    :where(.recommender-list) {
      display: grid; gap: 1.25em; margin: 0; padding: 0; list-style: none;
      grid-template-columns: repeat(auto-fill, minmax(min(var(--recommender-width, 13em), 100%), 1fr));
    }
    :where(.recommender-link) { display: grid; gap: 0.4em; color: inherit; text-decoration: none; overflow-wrap: anywhere; }
    :where(.recommender-link[href]:hover .recommender-title) { text-decoration: underline; }
    :where(.recommender-image) { width: 100%; aspect-ratio: 16 / 9; object-fit: cover; }
    :where(.recommender-title) { font-weight: bold; }
    :where(.recommender-teaser) { font-size: 0.9em; opacity: 0.8; }`;

  const latest = new WeakMap(); // element -> its newest call

  // A body of plain text needs no preflight, and keepalive lets a call outlive the page.
  const post = (call, body, options) =>
    fetch(new URL(call, SERVICE), { method: "POST", body: JSON.stringify(body), credentials: "omit", ...options });

  // Reports count once however often they are sent.
  async function report(call, body) {
    for (const seconds of [...RETRY_SECONDS, null]) {
      const response = await post(call, body, { keepalive: true }).catch(() => null);
      await response?.text().catch(() => null); // frees the browser's allowance for keepalive
      if (seconds === null || (response && response.status < 500 && response.status !== 429)) return;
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
    const href = webAddress(item.url);
    const src = webAddress(item.metadata.image);
    const teaser = item.metadata.teaser;
    const link = make(
      href ? "a" : "div",
      "link",
      href && { href },
      src && make("img", "image", { alt: "", loading: "lazy", src, onerror: (event) => event.target.remove() }),
      make("span", "title", { dir: "auto" }, item.title || item.article_id),
      typeof teaser === "string" && teaser && make("span", "teaser", { dir: "auto" }, teaser),
    );
    if (href) {
      link.addEventListener("click", clicked, true); // Enter, a tap and Ctrl-click too
      link.addEventListener("auxclick", (event) => event.button === 1 && clicked(), true);
    }
    const node = make("li", "item", null, link);
    node.dataset.articleId = item.article_id;
    return node;
  }

  // Activates each card once half of it has been in view for a second. Returns a function that ends the wait for
  // those in view now: after a quick click, the clicked card must not be the only one that counts.
  function watch(cards, activate) {
    const inView = new Map(); // card -> milliseconds
    let timer = null;

    function look(elapsed) {
      const seen = [];
      for (const [node, before] of inView) {
        const visible = !document.hidden && (node.checkVisibility?.({ checkOpacity: true, checkVisibilityCSS: true }) ?? true);
        inView.set(node, visible ? before + elapsed : 0);
        if (inView.get(node) >= SEEN_MS) {
          seen.push(cards.get(node));
          inView.delete(node);
          observer.unobserve(node);
        }
      }
      if (seen.length) activate(seen);
      if (!inView.size) timer = clearInterval(timer);
    }

    const observer = new IntersectionObserver(
      (entries) => {
        for (const { target, isIntersecting, intersectionRatio, intersectionRect } of entries) {
          const enough = intersectionRatio >= 0.5 || intersectionRect.height >= innerHeight / 2; // a very tall card
          if (isIntersecting && enough) inView.set(target, inView.get(target) ?? 0);
          else inView.delete(target);
        }
        if (inView.size) timer ??= setInterval(look, LOOK_MS, LOOK_MS);
      },
      { threshold: [0, 0.1, 0.2, 0.3, 0.4, 0.5] },
    );
    for (const node of cards.keys()) observer.observe(node);
    return () => look(SEEN_MS);
  }

  function show(element, items, { token, defer }) {
    const cards = new Map(); // card -> impression id
    for (const item of items) {
      const clicked = () => {
        report("clicks", { token, impression_id: item.impression_id });
        hurry?.();
      };
      cards.set(card(item, clicked), item.impression_id);
    }
    element.replaceChildren(make("ol", "list", null, ...cards.keys()));
    const hurry = defer ? watch(cards, (ids) => report("activations", { token, impression_ids: ids })) : null;
  }

  function question({ dataset }) {
    const json = (name) => {
      try {
        return dataset[name] ? JSON.parse(dataset[name]) : undefined;
      } catch {
        throw new Error(`data-${name} is not JSON`);
      }
    };
    return {
      token: dataset.recommender,
      count: json("count") ?? 3,
      where: json("where"),
      exclude: json("exclude"),
      defer: "defer" in dataset && dataset.defer !== "false",
    };
  }

  // Resolves to the items shown, of which there are none if the element has kept its content.
  async function fill(element) {
    const call = Symbol();
    const announce = (state, detail) => {
      element.dataset.recommenderState = state;
      element.dispatchEvent(new CustomEvent(`recommender:${state}`, { bubbles: true, detail }));
    };
    latest.set(element, call);
    announce("loading", {});
    try {
      const body = question(element);
      if (!body.token) throw new Error("data-recommender holds no token");
      const signal = AbortSignal.timeout(Number(element.dataset.timeout) || TIMEOUT_MS);
      const response = await post("recommendations", body, { signal });
      const { items, detail } = await response.json();
      if (!response.ok) throw new Error(detail ?? `status ${response.status}`);
      if (!items.length) throw new Error("no article is eligible");
      if (latest.get(element) !== call) return [];
      show(element, items, body);
      announce("filled", { items });
      return items;
    } catch (error) {
      if (latest.get(element) !== call) return [];
      const unreached = error.name === "TypeError" ? `; is the service up, and ${location.origin} in cors_origins?` : "";
      console.warn(`recommender: ${error.message}${unreached}`, element);
      announce("fallback", { reason: error.message });
      return [];
    }
  }

  function start() {
    if (document.adoptedStyleSheets) {
      const sheet = new CSSStyleSheet();
      sheet.replaceSync(STYLE);
      document.adoptedStyleSheets = [sheet, ...document.adoptedStyleSheets];
    }
    for (const element of document.querySelectorAll("[data-recommender]")) if (!latest.has(element)) fill(element);
  }

  window.recommender = { fill };
  if (document.readyState === "loading") document.addEventListener("DOMContentLoaded", start);
  else start();
})();
