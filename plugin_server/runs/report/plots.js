"use strict";
// Plots of one measurement across the cohort. page.js follows this file, and has the helpers.

const MOST_GROUPS = 12;
const MOST_DOTS = 2000;
const NO_VALUE = "(empty)";
const REGION_CLASS = "Class of the region";

// One point for each measured region that has the figure.
function pointsOf(measured, index, measure, groupBy) {
  return measured.flatMap((slide) =>
    slide.results[index].regions
      .filter((region) => (region.values[measure] ?? null) !== null)
      .map((region) => ({
        value: region.values[measure],
        label: slide.results[index].regions.length > 1 ? `${slide.name}, ${region.name}` : slide.name,
        group: groupOf(slide, region, groupBy),
      })),
  );
}

function groupOf(slide, region, groupBy) {
  if (!groupBy) return "All";
  const cell = groupBy === REGION_CLASS ? region.class : new Map(slide.columns).get(groupBy);
  return cell || NO_VALUE;
}

function quantile(sorted, share) {
  const at = share * (sorted.length - 1);
  const [below, above] = [sorted[Math.floor(at)], sorted[Math.ceil(at)]];
  return below + (above - below) * (at - Math.floor(at));
}

// The largest groups, in the order of their names. Any others are pooled.
function groupsOf(points) {
  const groups = new Map();
  for (const point of points) {
    if (!groups.has(point.group)) groups.set(point.group, []);
    groups.get(point.group).push(point);
  }
  const bySize = [...groups].sort((a, b) => b[1].length - a[1].length);
  const rest = bySize.length > MOST_GROUPS ? bySize.splice(MOST_GROUPS - 1) : [];
  bySize.sort((a, b) => a[0].localeCompare(b[0], "en", { numeric: true }));
  if (rest.length) bySize.push([`${whole(rest.length)} others`, rest.flatMap(([, some]) => some)]);
  return bySize;
}

// Round values from zero, or from below it, to past the highest.
function ticksOf(points) {
  const low = points.reduce((least, point) => Math.min(least, point.value), 0);
  const high = points.reduce((most, point) => Math.max(most, point.value), 0) || 1;
  const power = 10 ** Math.floor(Math.log10((high - low) / 5));
  const step = power * [1, 2, 5, 10].find((factor) => (high - low) / (factor * power) <= 5);
  const first = Math.floor(low / step);
  return Array.from({ length: Math.ceil(high / step) - first + 1 }, (_, n) => (first + n) * step);
}

// A row for each group: a dot for each region, over a box from quartile to quartile and the median.
function plot(name, points, missing, width) {
  const caption = html("figcaption", "", html("b", "", name));
  if (missing) caption.append(` · no figure for ${count(missing, "region")}`);
  if (!points.length) return html("figure", "plot", caption);
  const [groups, ticks] = [groupsOf(points), ticksOf(points)];
  const [left, right, rowHeight] = [130, 24, 46];
  const bottom = groups.length * rowHeight;
  const x = (value) =>
    left + ((value - ticks[0]) / (ticks.at(-1) - ticks[0])) * (width - left - right);
  const marks = ticks.flatMap((tick) => [
    svg("line", { x1: x(tick), x2: x(tick), y1: 0, y2: bottom, class: "grid" }),
    svg("text", { x: x(tick), y: bottom + 14, "text-anchor": "middle" }, rough(tick)),
  ]);
  const every = Math.ceil(points.length / MOST_DOTS);
  groups.forEach(([group, some], row) => {
    some.sort((a, b) => a.value - b.value);
    const values = some.map((point) => point.value);
    const [lower, median, upper] = [0.25, 0.5, 0.75].map((share) => quantile(values, share));
    const y = (row + 0.5) * rowHeight;
    const short = group.length > 18 ? `${group.slice(0, 17)}…` : group;
    marks.push(
      svg("text", { x: 0, y: y - 2, class: "group" }, short, svg("title", {}, group)),
      svg("text", { x: 0, y: y + 12 }, `n ${whole(some.length)}, median ${rough(median)}`),
      svg("rect", place([x(lower), y - 15, x(upper) - x(lower), 30])),
      svg("line", { x1: x(median), x2: x(median), y1: y - 17, y2: y + 17, class: "median" }),
    );
    some.forEach((point, n) => {
      if (n % every && n < some.length - 1) return;
      const spread = (((n * 0.618 + 0.5) % 1) - 0.5) * 22; // so that equal values do not hide
      const title = svg("title", {}, `${point.label}: ${rough(point.value)}`);
      marks.push(svg("circle", { cx: x(point.value), cy: y + spread, r: 3.5 }, title));
    });
  });
  if (every > 1) caption.append(` · one dot in ${whole(every)} is drawn`);
  const drawing = canvas([0, 0, width, bottom + 20], `${name} across the cohort`, ...marks);
  return html("figure", "plot", caption, drawing);
}

// The chosen measurement, and on request all of them.
function showPlots(measured, index) {
  const regions = measured.reduce((sum, slide) => sum + slide.results[index].regions.length, 0);
  const plotOf = (measure, width) => {
    const points = pointsOf(measured, index, measure, byId("group").value);
    return plot(run.measures[measure], points, regions - points.length, width);
  };
  byId("plot").replaceChildren(plotOf(Number(byId("measure").value), 900));
  const all = byId("all").open ? run.measures.map((_, measure) => plotOf(measure, 440)) : [];
  byId("plots").replaceChildren(...all);
}

