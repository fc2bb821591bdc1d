
const PAGE = 25;
const SVG = "http://www.w3.org/2000/svg";
const byId = (id) => document.getElementById(id);
const block = (id) => JSON.parse(byId(id)?.textContent ?? "null");
const run = block("run");
const slides = block("slides").map((slide, number) => ({ ...slide, number }));

const whole = (value) => Math.round(value).toLocaleString("en");
const rough = (value) => value.toLocaleString("en", { maximumSignificantDigits: 3 });
const percent = (share) => `${rough(100 * share)}%`;
const count = (n, thing) => `${whole(n)} ${thing}${n === 1 ? "" : "s"}`;
const isDone = (result) => result && !("error" in result);
const hasFailed = (slide) => slide.results.some((result) => result && "error" in result);

// Strings become text nodes, so nothing from a slide, a list or a model is ever parsed as HTML.
function html(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children.filter(Boolean));
  return element;
}

function svg(tag, attributes, ...children) {
  const element = document.createElementNS(SVG, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.filter(Boolean));
  return element;
}

const place = ([x, y, width, height]) => ({ x, y, width, height });
const picture = (type, data, box, more) =>
  svg("image", {
    href: `data:image/${type};base64,${data}`,
    preserveAspectRatio: "none",
    ...place(box),
    ...more,
  });
const canvas = (box, label, ...children) =>
  svg("svg", { viewBox: box.join(" "), role: "img", "aria-label": label }, ...children);

function overview(slide, view, query, result) {
  const jpeg = block(`thumbnail-${slide.number}`);
  if (!jpeg || !view) return null;
  const extent = [0, 0, ...slide.size];
  const marks = view.boxes.map((box) => svg("rect", place(box)));
  marks.push(...(view.outlines ?? []).map((d) => svg("path", { d })));
  const drawn = marks.length;
  if (query.kind === "ask") {
    const size = Math.max(...slide.size) / 22;
    for (const { box, number } of view.crops) {
      const at = { x: box[0], y: box[1] + size, "font-size": size };
      marks.push(svg("text", at, String(number)));
    }
  }
  const caption = [
    view.heat && `Reddest: ${percent(view.peak)} ${view.outlines ? "outlined" : "boxed"} locally.`,
    query.kind === "find" && drawn < result.hits && `The best ${drawn} regions are drawn.`,
    view.roi && "Only what is inside the dashed line was scanned.",
  ];
  const layers = [
    picture("jpeg", jpeg, extent),
    view.heat && picture("png", view.heat, extent, { class: "heat" }),
    view.tint && picture("png", view.tint, extent, { class: "heat" }),
    svg("g", { class: "boxes" }, ...marks),
    view.roi && svg("path", { d: view.roi, class: "roi" }),
  ];
  return html(
    "figure",
    "overview",
    canvas(extent, `Overview of ${slide.name}`, ...layers),
    html("figcaption", "", ...(view.legend ?? []).map(swatch), caption.filter(Boolean).join(" ")),
  );
}

function swatch([name, colour]) {
  const square = html("i", "");
  square.style.background = `rgb(${colour.join(" ")})`;
  return html("span", "swatch", square, name);
}

function cropped(crop, outlined, ...caption) {
  const outline =
    outlined && ("outline" in crop ? svg("path", { d: crop.outline }) : svg("rect", place(crop.box)));
  const image = crop.jpeg && picture("jpeg", crop.jpeg, crop.field);
  const where = `At ${crop.box[0]}, ${crop.box[1]} px`;
  const figure = html("figure", "", image && canvas(crop.field, where, image, outline));
  figure.title = where;
  figure.append(html("figcaption", "", ...caption));
  return figure;
}

const wide = (crop) => crop.width_um && html("p", "", `${whole(crop.width_um)} µm across`);

function hits(result, view) {
  if (!result.hits) return [html("p", "", result.inconclusive ? "No result." : "Nothing found.")];
  const facts = [
    count(result.hits, "region"),
    "share" in result &&
      `${result.outlined ? "outlines cover" : "boxes equal"} ${percent(result.share)} of the tissue`,
    `best score ${result.best.toFixed(2)}`,
  ];
  const crops = (view?.crops ?? [])
    .filter((crop) => crop.jpeg)
    .map((crop) => cropped(crop, true, `Score ${crop.score.toFixed(2)}`, wide(crop)));
  return [html("p", "", facts.filter(Boolean).join(" · ")), html("div", "crops", ...crops)];
}

function answer(result, view) {
  const source = { measurement: "Measured", model: `Said by ${result.model}` }[result.basis];
  const patches = (view?.crops ?? []).map((crop) => {
    const counts = Object.entries(crop.counts).map(([name, n]) => `${whole(n)}\u00a0${name}`);
    const measured = counts.length ? ` Measured: ${counts.join(", ").toLowerCase()}` : "";
    const said = crop.said && html("p", "text", `The model said: ${crop.said}`);
    return cropped(crop, false, `[${crop.number}]${measured}`, wide(crop), said);
  });
  const more = view && view.answer !== result.answer && html("p", "text", view.answer);
  return [
    source && html("p", "quiet", source),
    html("p", "text", result.answer),
    html("div", view?.crops.some((crop) => crop.said) ? "crops evidence" : "crops", ...patches),
    more && html("details", "", html("summary", "", "Whole answer"), more),
  ];
}

// The chosen figure of each region, and for a single region its classes' shares too.
function measurements(result) {
  const chosen = Number(byId("measure").value);
  const shown = (value) => ((value ?? null) === null ? "no figure" : rough(value));
  const row = (name, value) => html("tr", "", html("th", "", name), html("td", "", shown(value)));
  const [name, [first]] = [run.measures[chosen], result.regions];
  if (result.regions.length !== 1) {
    const rows = result.regions.map((region) => row(region.name, region.values[chosen]));
    const title = `${name} in ${count(rows.length, "region")}`;
    return [html("p", "", title), html("div", "figures", html("table", "", ...rows))];
  }
  const rows = run.measures.map((measure, at) => row(measure, first.values[at]));
  const shares = rows.filter((_, at) => first.values[at] && isClassShare(run.measures[at]));
  const others = html("table", "", ...rows.filter((one) => !shares.includes(one)));
  return [
    html("p", "", `${name}: `, html("b", "", shown(first.values[chosen]))),
    html("table", "", ...shares),
    html("details", "", html("summary", "", "Other figures"), others),
  ];
}

const isClassShare = (name) =>
  name.endsWith("_share") && run.measures.includes(name.replace(/_share$/, "_mm2"));
const embeddings = (result) => [html("p", "", `${count(result.hits, "tile")} embedded.`)];
const BODIES = { find: hits, ask: answer, measure: measurements, embed: embeddings };

function about(slide) {
  const facts = slide.columns.filter(([, value]) => value).map((pair) => pair.join(": "));
  const key = current !== null && byId("order").value;
  if (key in slide.density) facts.unshift(`${key} nuclei: ${whole(slide.density[key])} per mm²`);
  if (slide.unreliable) facts.unshift(`${percent(slide.unreliable)} unreliable`);
  if (slide.tissue !== null) facts.unshift(`${rough(slide.tissue)} mm² of tissue`);
  return html("p", "quiet", facts.join(" · "));
}

function card(slide, rank, index, common) {
  const [query, result] = [run.queries[index], slide.results[index]];
  const view = block(`view-${slide.number}-${index}`);
  const notes = result.notes.filter((note) => !common.includes(note));
  const bare = view ? view.crops.some((crop) => !crop.jpeg) : query.kind !== "embed";
  const body = html(
    "div",
    "",
    html("h3", "", `${rank}. ${slide.name}`),
    about(slide),
    ...BODIES[query.kind](result, view),
    revisions.size > 1 && html("p", "quiet", `Made by revision ${result.revision} of the method.`),
    ...notes.map((note) => html("p", "bad", run.texts[note])),
    bare && html("p", "quiet", "Some pictures are left out, to keep this page small."),
  );
  return html("article", "", overview(slide, view, query, result), body);
}

function failure(slide) {
  const causes = new Map();
  slide.results.forEach((result, index) => {
    if (!result || isDone(result)) return;
    causes.set(result.error, [...(causes.get(result.error) ?? []), run.queries[index].text]);
  });
  const lines = [...causes].flatMap(([cause, queries]) => [
    html("p", "bad text", run.texts[cause]),
    queries.length < run.queries.length && html("p", "quiet", `For: ${queries.join("; ")}`),
  ]);
  return html("article", "", html("div", "", html("h3", "", slide.name), about(slide), ...lines));
}

function ordersOf(query) {
  const densities = ["All", ...run.classes].map((name) => [name, `${name} nuclei per mm²`]);
  const own = [
    ["share", "Share of the tissue"],
    ["hits", "Number of regions"],
    ["best", "Best score"],
  ];
  const answered = query.kind === "ask" && slides.some((slide) => slide.results[current]?.unit);
  const first = query.kind === "find" ? own : answered ? [["value", "The answer's figure"]] : [];
  return [...first, ...densities, ["input", "Order of the input"]];
}

// What the list shows now: the query's number (null for failures), and [slide, rank] pairs.
let current = null;
let rows = [];
let common = [];
let revisions = new Set();

function openTab() {
  const wanted = Number(/^#q(\d+)$/.exec(location.hash)?.[1] ?? 1) - 1;
  const hopeless = !location.hash && !slides.some((slide) => slide.results.some(isDone));
  current = location.hash === "#failures" || hopeless || !run.queries[wanted] ? null : wanted;
  const query = run.queries[current];
  [...byId("tabs").children].forEach((tab, index) => {
    if (index === (current ?? run.queries.length)) tab.setAttribute("aria-current", "page");
    else tab.removeAttribute("aria-current");
  });
  byId("title").textContent = query?.text ?? "Failures";
  const measured = query?.kind === "measure";
  byId("ordering").hidden = byId("boxing").hidden = !["find", "ask"].includes(query?.kind);
  byId("measuring").hidden = byId("cohort").hidden = !measured || !run.measures.length;
  byId("grouping").hidden = !measured || byId("group").length < 2;
  byId("heating").hidden = query?.kind !== "find" && !measured;
  byId("layer").textContent = measured ? "Tissue map" : "Heat map";
  byId("caveats").replaceChildren();
  if (query) {
    const results = slides.map((slide) => slide.results[current]);
    const done = results.filter(isDone);
    common = (done[0]?.notes ?? []).filter((n) => done.every(({ notes }) => notes.includes(n)));
    const lines = common.map((note) => html("p", "", run.texts[note]));
    revisions = new Set(done.map((result) => result.revision));
    const mixed = "These results come from different revisions of the method.";
    if (revisions.size > 1) lines.push(html("p", "bad", mixed));
    const unranked = results.length - done.length;
    const warning = `Not ranked, because failed or not yet scanned: ${count(unranked, "slide")}.`;
    byId("caveats").append(...lines, ...(unranked ? [html("p", "bad", warning)] : []));
    byId("order").replaceChildren(...ordersOf(query).map(([key, text]) => new Option(text, key)));
    byId("order").value = query.order;
  }
  select();
}

function select() {
  const key = byId("order").value;
  const measured = run.queries[current]?.kind === "measure";
  const figure = (region) => region.values[byId("measure").value] ?? -1;
  const value = (slide) =>
    measured
      ? Math.max(-1, ...slide.results[current].regions.map(figure))
      : (slide.results[current][key] ?? slide.density[key] ?? 0);
  const ranked =
    current === null
      ? slides.filter(hasFailed)
      : slides.filter((s) => isDone(s.results[current])).sort((a, b) => value(b) - value(a));
  const words = byId("filter").value.toLowerCase().split(/\s+/);
  rows = ranked
    .map((slide, index) => [slide, index + 1])
    .filter(([slide]) => {
      const text = [slide.name, ...slide.columns.map(([, cell]) => cell)].join(" ").toLowerCase();
      return words.every((word) => text.includes(word));
    });
  const shown = rows.map(([slide]) => slide);
  if (measured && run.measures.length) showPlots(shown, current);
  const pages = Math.ceil(rows.length / PAGE);
  const options = Array.from({ length: pages }, (_, page) => new Option(`Page ${page + 1}`));
  byId("page").replaceChildren(...options);
  byId("pages").hidden = pages < 2;
  show(0);
}

function show(page) {
  const first = page * PAGE;
  const shown = rows.slice(first, first + PAGE);
  const cards = shown.map(([slide, rank]) =>
    current === null ? failure(slide) : card(slide, rank, current, common),
  );
  byId("list").replaceChildren(...cards);
  byId("range").textContent = shown.length
    ? `${whole(first + 1)} to ${whole(first + shown.length)} of ${count(rows.length, "slide")}`
    : "No slides";
  byId("page").selectedIndex = page;
  byId("previous").disabled = page === 0;
  byId("next").disabled = first + PAGE >= rows.length;
  scrollTo(0, 0);
}

function tab(hash, text, note) {
  const link = html("a", "", text, html("p", "quiet", note));
  link.href = hash;
  return link;
}

function offerPlots() {
  byId("measure").append(...run.measures.map((name, at) => new Option(name, at)));
  byId("measure").selectedIndex = Math.max(run.measures.findIndex(isClassShare), 0);
  const columns = new Set(slides.flatMap((slide) => slide.columns.map(([name]) => name)));
  const regionsOf = (slide) => slide.results.flatMap((result) => result?.regions ?? []);
  if (slides.some((slide) => regionsOf(slide).some((region) => region.class))) {
    columns.add(REGION_CLASS);
  }
  byId("group").append(new Option("Nothing", ""), ...[...columns].map((name) => new Option(name)));
  byId("measure").onchange = byId("group").onchange = select;
  byId("all").ontoggle = () => showPlots(rows.map(([slide]) => slide), current);
}

function start() {
  const failed = slides.filter(hasFailed).length;
  const done = slides.filter((slide) => slide.results.every(isDone)).length;
  const waiting = slides.length - done - failed;
  document.title = `${run.name} · slidequery report`;
  byId("name").textContent = run.name;
  byId("totals").textContent =
    `${count(slides.length, "slide")}: ${whole(done)} done, ${whole(failed)} failed` +
    (waiting ? `, ${whole(waiting)} not yet scanned` : "");
  run.queries.forEach((query, index) => {
    const found = slides.filter((slide) => slide.results[index]?.hits).length;
    const notes = { find: `Found on ${count(found, "slide")}`, ask: "Question" };
    byId("tabs").append(tab(`#q${index + 1}`, query.text, notes[query.kind] ?? count(found, "slide")));
  });
  byId("tabs").append(tab("#failures", "Failures", count(failed, "slide")));
  for (const [group, values] of Object.entries(run.settings)) {
    const given = Object.entries(values).filter(([, value]) => value);
    const lines = given.map((pair) => html("dd", "", pair.join(": ")));
    if (lines.length) byId("settings").append(html("dt", "", group), ...lines);
  }
  offerPlots();
  const turn = (by) => () => show(byId("page").selectedIndex + by);
  byId("previous").onclick = turn(-1);
  byId("next").onclick = turn(1);
  byId("page").onchange = turn(0);
  byId("filter").oninput = byId("order").onchange = select;
  for (const layer of ["boxes", "heat"]) {
    const apply = () => document.body.classList.toggle(`no-${layer}`, !byId(layer).checked);
    byId(layer).onchange = apply;
    apply();
  }
  addEventListener("hashchange", openTab);
  openTab();
}

start();
