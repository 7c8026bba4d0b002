// Sorts, filters and searches every reply of a run. Only a page of them is in the document at a time.
const PAGE = 20;

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children); // Strings stay text.
  if (className.includes("text")) made.dir = "auto";
  return made;
}

async function unpacked(packed) {
  const bytes = Uint8Array.from(atob(packed), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
}

function card(answer, chosen) {
  const figure = (value) => (value === null ? "n/a" : value.toFixed(Math.abs(value) >= 10 ? 2 : 3));
  const scores = Object.entries(answer.scores).map(([judge, value]) => `${judge} ${figure(value)}`);
  const made = element("div", chosen ? "card chosen" : "card", element("h5", "", answer.by));
  made.append(element("p", "note", scores.join(" · ")));
  if (answer.remarks.length) made.append(element("p", "fault", answer.remarks.join(" · ")));
  made.append(element("div", "text", answer.text));
  if (answer.folds) {
    const folded = element("details", "", element("summary", "", "Stages and prompt"));
    const fill = async () => {
      for (const [title, text] of await unpacked(answer.folds)) {
        folded.append(element("h5", "", title), element("div", "text", text));
      }
    };
    folded.addEventListener("toggle", fill, { once: true });
    made.append(folded);
  }
  return made;
}

function browse(root) {
  const { judges, questions } = JSON.parse(root.querySelector("script").textContent);
  const [form, status, list, more] = ["form", "[role=status]", ".list", "button"].map((q) => root.querySelector(q));
  let found = [];

  function find() {
    const { search, by, judge, order, only } = Object.fromEntries(new FormData(form));
    const tags = [...form.querySelectorAll("[data-tag]")].filter((select) => select.value);
    const words = search.toLowerCase().split(/\s+/).filter(Boolean);
    const sign = (judges[judge] ? 1 : -1) * (order === "best" ? -1 : 1);
    const rank = (answer) => (answer.scores[judge] == null ? Number.MAX_VALUE : sign * answer.scores[judge]);
    const fits = (question, answer) => {
      if ((by && answer.by !== by) || (only === "remarks" && !answer.remarks.length)) return false;
      if (only === "unscored" && answer.scores[judge] != null) return false;
      const text = words.length ? [question.title, question.text, answer.text, ...answer.remarks].join(" ").toLowerCase() : "";
      return words.every((word) => text.includes(word));
    };
    found = questions
      .filter((question) => tags.every((select) => question.tags[select.dataset.tag] === select.value))
      .map((question) => {
        const fitting = question.answers.filter((answer) => fits(question, answer));
        return { question, chosen: fitting.sort((one, other) => rank(one) - rank(other))[0] };
      })
      .filter(({ chosen }) => chosen);
    if (order !== "file") found.sort((one, other) => rank(one.chosen) - rank(other.chosen));
    list.replaceChildren();
    show(PAGE);
  }

  function show(count) {
    for (const { question, chosen } of found.slice(list.childElementCount, count)) {
      const cards = question.answers.map((answer) => card(answer, answer === chosen && question.answers.length > 1));
      const head = [element("h4", "", question.title), element("p", "text", question.text)];
      list.append(element("article", "case", ...head, element("div", "cards", ...cards)));
    }
    status.textContent = `Showing ${list.childElementCount} of ${found.length.toLocaleString("en")}.`;
    more.hidden = list.childElementCount === found.length;
  }

  form.addEventListener("input", find);
  form.addEventListener("submit", (event) => event.preventDefault());
  more.addEventListener("click", () => show(list.childElementCount + PAGE));
  addEventListener("beforeprint", () => show(found.length));
  addEventListener("afterprint", find);
  find();
}

document.querySelectorAll(".replies").forEach(browse);
