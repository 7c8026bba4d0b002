const $ = (selector, root = document) => root.querySelector(selector);
const copyOf = (template) => $(template).content.firstElementChild.cloneNode(true);
const spaced = (name) => name.replaceAll("_", " ");

const NOTICES = {
  cut_off: "The reply was cut off at its length limit.",
  refused: "The model declined to answer. Try putting it another way.",
  filtered: "A content filter stopped the reply.",
};

let history = [];
let running = null; // The AbortController of the turn that is being answered.

// The server

async function request(path, body, signal) {
  const key = $("#key").value.trim();
  const headers = { "Content-Type": "application/json", Authorization: `Bearer ${key.replace(/[^ -~]/g, "?")}` };
  const response = await fetch(path, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body), signal }).catch(() => {
    throw new Error("The server cannot be reached. Check that it is running, then retry.");
  });
  if (response.ok) return response;
  if (response.status === 401) {
    $("#key-field").hidden = false;
    $("#settings").open = true;
    $("#key").focus();
    throw new Error(key ? "The server did not accept that key. Check it under Settings." : "This server needs a key. Enter it under Settings.");
  }
  const { error } = await response.json().catch(() => ({}));
  throw new Error(error?.message ?? `The server answered with the status ${response.status}. Retry in a moment.`);
}

async function* chunks(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let pending = ""; ; ) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) throw new Error("The connection broke off before the reply's end. Retry.");
    const events = (pending + value).split("\n\n");
    pending = events.pop();
    for (const event of events) {
      if (event === "data: [DONE]") return;
      const chunk = JSON.parse(event.slice("data: ".length));
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
}

async function loadPipelines() {
  const names = (await (await request("v1/models")).json()).data.map((model) => model.id);
  if ($("#pipeline").length) return;
  $("#pipeline").append(...names.map((name) => new Option(name)));
  $("#second").append(new Option("none", ""), ...names.map((name) => new Option(name)));
}

// One reply

function keepInView(change) {
  const main = $("main"), wasAtEnd = main.scrollHeight - main.scrollTop - main.clientHeight < 60;
  change();
  // Never past the start of the latest turn, where a referral stands.
  if (wasAtEnd) main.scrollTop = Math.max(main.scrollTop, $("#turns > :last-child .replies")?.offsetTop ?? 0);
}

function showMarkup(card, { html, referral_html }) {
  // The server has rendered these, with any HTML in the reply escaped. All other text is set as text.
  $(".text", card).innerHTML = html;
  $(".referral div", card).innerHTML = referral_html;
  $(".referral", card).hidden = !referral_html;
  for (const link of card.querySelectorAll("a[href^=http]")) link.target = "_blank";
}

function showDetails(card, { stages = [], scores = {} }) {
  const described = ({ value, reason, parts }) =>
    value === null ? `unscored: ${reason}`
      : [value.toFixed(2), ...Object.entries(parts).filter(([, part]) => part >= 0.1).map(([name, part]) => `${spaced(name)} ${part.toFixed(2)}`)].join(", ");
  const rows = [...stages.map(({ name, output }) => [name, output]), ...Object.entries(scores).map(([name, score]) => [name, described(score)])];
  const cell = (tag, textContent) => Object.assign(document.createElement(tag), { textContent, dir: "auto" });
  $("dl", card).replaceChildren(...rows.flatMap(([name, text]) => [cell("dt", spaced(name)), cell("dd", text)]));
  $("details", card).hidden = !rows.length;
}

async function answer(model, messages, place, signal) {
  const card = place.appendChild(copyOf("#reply")), started = Date.now();
  const body = { model, messages, demographics: $("#demographics").value, stream: true, html: true, details: "details" in document.body.dataset };
  let text = "", doing = "Thinking";
  const tick = () => ($(".progress", card).textContent = `${doing}… ${Math.round((Date.now() - started) / 1000)} s`);
  const clock = setInterval(tick, 500);
  $("h3", card).textContent = model;
  tick();
  try {
    for await (const { choices, ecn = {} } of chunks(await request("v1/chat/completions", body, signal))) {
      text += choices[0].delta.content ?? "";
      doing = text ? "Writing" : ecn.progress ? `Thinking: ${spaced(ecn.progress.stage)}` : doing;
      keepInView(() => {
        if ("html" in ecn) showMarkup(card, ecn);
        if (ecn.stages) showDetails(card, ecn);
        if (ecn.outcome) $(".problem", card).textContent = NOTICES[ecn.outcome] ?? "";
      });
    }
    return { text, card };
  } catch (error) {
    if (!$(".referral", card).hidden) return { text, card }; // The next turn must be screened in its light.
    const problem = signal.aborted ? "Stopped. You can change your message, or retry." : error.message;
    return { problem, card };
  } finally {
    clearInterval(clock);
    $(".progress", card).textContent = "";
    card.ariaBusy = "false";
  }
}

// The conversation

function showControls(state) {
  const hadFocus = document.activeElement.matches("form button");
  $("#send").hidden = state !== "ready";
  $("#stop").hidden = state !== "running";
  $("#retry").hidden = state !== "failed";
  if (hadFocus) $("#message").focus();
}

async function send() {
  const said = $("#message").value.trim();
  if (!said || running) return;
  $("#problem").textContent = "";
  if (!$("#pipeline").length) await loadPipelines();
  const { signal } = (running = new AbortController());
  const messages = [...history, { role: "user", content: said }];
  const models = new Set([$("#pipeline").value, $("#second").value].filter(Boolean));
  $("#turns > .failed")?.remove();
  const turn = $("#turns").appendChild(copyOf("#turn"));
  $(".said", turn).textContent = said;
  $("#message").value = "";
  $("#status").textContent = "Waiting for the reply.";
  $("#settings").open = false;
  showControls("running");
  const answers = [...models].map((model) => answer(model, messages, $(".replies", turn), signal));
  $("main").scrollTop = $("main").scrollHeight;
  const [first, second] = await Promise.all(answers);
  running = null;
  if (!turn.isConnected) return;
  if (second?.problem) $(".problem", second.card).textContent = second.problem;
  $("#status").textContent = first.problem ? "" : [".referral div", ".text", ".problem"].map((part) => $(part, first.card).textContent).join(" ");
  showControls(first.problem ? "failed" : "ready");
  if (first.problem) {
    turn.className = "failed";
    $("#problem").textContent = first.problem;
    $("#message").value = [said, $("#message").value].filter(Boolean).join("\n");
    if (!$(".text", first.card).textContent) first.card.remove();
  } else {
    history = [...messages, { role: "assistant", content: first.text }];
  }
}

const reporting = (work) => () => work().catch((error) => ($("#problem").textContent = error.message));

$("form").addEventListener("submit", (event) => {
  event.preventDefault();
  reporting(send)();
});
$("#message").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  reporting(send)();
});
$("#retry").addEventListener("click", reporting(send));
$("#stop").addEventListener("click", () => running?.abort());
addEventListener("keydown", (event) => event.key === "Escape" && running?.abort());
$("#key").addEventListener("change", reporting(async () => {
  await loadPipelines();
  $("#problem").textContent = "";
}));
$("#new").addEventListener("click", () => {
  running?.abort();
  history = [];
  $("#turns").replaceChildren();
  $("#problem").textContent = "";
  $("#status").textContent = "A new conversation has begun.";
  showControls("ready");
  $("#message").focus();
});
reporting(loadPipelines)();
