// Shows the OpenAPI document, and prepares whatever an example needs just before it is sent.
"use strict";

const READER = "example-reader";
const CAMPAIGN = "/v1/campaigns/example-campaign";

const example = (type) => ui.specSelectors.specJson().getIn(["components", "schemas", type, "examples", 0]).toJS();

/** Makes a call with the key that the user has entered. Returns the answer, or null if the call is refused. */
async function call(method, path, body) {
  const key = ui.authSelectors.authorized().getIn(["key", "value"]);
  const response = await fetch(path, { method, headers: { Authorization: `Bearer ${key}` }, body: JSON.stringify(body) });
  return response.ok ? response.json() : null;
}

async function ensureArticle(id) {
  const articles = example("Articles").articles.filter((one) => one.id === id);
  (await call("GET", `/v1/articles/${id}`)) ?? (await call("PUT", "/v1/articles", { articles }));
}

async function ensureCampaign() {
  (await call("GET", CAMPAIGN)) ?? (await call("PUT", CAMPAIGN, example("CampaignOptions")));
}

/** Shows an inline article that is not learnt from, so that a made-up click teaches the model nothing. */
async function newImpression() {
  const articles = [{ id: "example-inline", url: `${location.origin}/healthz` }];
  const answer = await call("POST", "/v1/recommendations", { user_id: READER, articles, learn: false });
  return answer?.items[0].impression_id;
}

async function newBid() {
  await ensureCampaign();
  return (await call("POST", `${CAMPAIGN}/bids`, example("BidRequest")))?.bid_id;
}

// What to do before a call that holds each word. Whatever that returns takes the word's place.
const PREPARATIONS = {
  "example-story": ensureArticle,
  "example-retraction": ensureArticle,
  "example-campaign": ensureCampaign,
  NEW_IMPRESSION: newImpression,
  NEW_BID: newBid,
  NEW_TOKEN: async () => (await call("POST", "/docs/token"))?.token,
};

/** If a preparation fails, the call goes as it is, and its own answer says what is missing. */
async function prepare(request) {
  for (const [word, preparation] of Object.entries(PREPARATIONS)) {
    const parts = ["url", "body"].filter((part) => typeof request[part] === "string" && request[part].includes(word));
    const value = parts.length > 0 && (await preparation(word));
    for (const part of value ? parts : []) request[part] = request[part].replaceAll(word, value);
  }
  return request;
}

const ui = SwaggerUIBundle({
  url: "/openapi.json",
  dom_id: "#api",
  deepLinking: true,
  tryItOutEnabled: true,
  defaultModelsExpandDepth: 0,
  validatorUrl: null, // or it would send the document's address to a public validator
  requestInterceptor: prepare,
});
