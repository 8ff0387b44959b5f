// Elements, numbers and charts. Text only ever becomes a text node.

const SVG_TAGS = ['svg', 'line', 'polyline', 'circle', 'text', 'title'];

function make(tag, attributes, ...children) {
  const namespace = SVG_TAGS.includes(tag) ? 'http://www.w3.org/2000/svg' : 'http://www.w3.org/1999/xhtml';
  const element = document.createElementNS(namespace, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

const orDash = (format) => (value) => (value === null ? '–' : format(value));
const count = orDash(new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 3 }).format);
const percent = orDash(new Intl.NumberFormat('en', { style: 'percent', maximumFractionDigits: 1, roundingMode: 'floor' }).format);
const duration = orDash((ms) => (ms < 1000 ? `${Number(ms.toPrecision(3))} ms` : `${Number((ms / 1000).toPrecision(3))} s`));

function clock(ms, withSeconds) {
  const isToday = new Date(ms).toDateString() === new Date().toDateString();
  const day = isToday ? {} : { month: 'short', day: 'numeric' };
  const seconds = withSeconds ? { second: '2-digit' } : {};
  return new Date(ms).toLocaleString([], { ...day, hour: '2-digit', minute: '2-digit', ...seconds, hourCycle: 'h23' });
}

/** The next round number, for the top of an axis. */
function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value || 1));
  return [1, 2, 4, 6, 8, 10].map((factor) => factor * unit).find((top) => top >= value);
}

/** A card with the totals of `lines`, each a key of the figures and its label, and their course over the period. */
function chart(title, lines, format, { from_ms, to_ms, step_ms, stats }) {
  const [left, right, top, bottom] = [52, 352, 8, 100];
  const spans = stats.timeline ?? [];
  const highest = roundUp(Math.max(0, ...lines.flatMap(([key]) => spans.map((span) => span[key] ?? 0))));
  const x = (time) => left + (right - left) * Math.min(1, Math.max(0, (time + step_ms / 2 - from_ms) / (to_ms - from_ms)));
  const y = (value) => bottom - ((bottom - top) * value) / highest;
  const label = (x, y, anchor, text) => make('text', { x, y, 'text-anchor': anchor }, text);

  const picture = make('svg', { viewBox: '0 0 356 120', role: 'img', 'aria-label': `${title} over time` });
  for (const value of [0, highest / 2, highest]) {
    picture.append(make('line', { x1: left, x2: right, y1: y(value), y2: y(value) }));
    if (spans.length) picture.append(label(left - 6, y(value) + 4, 'end', format(value)));
  }
  picture.append(label(left, 116, 'start', clock(from_ms)), label(right, 116, 'end', 'now'));
  if (!spans.length) picture.append(label((left + right) / 2, 36, 'middle', 'No calls in this period'));

  const headline = make('div', { class: 'headline' });
  for (const [index, [key, name]] of lines.entries()) {
    const colour = ['first', 'second'][index];
    const known = spans.filter((span) => span[key] !== null);
    const points = known.map((span) => `${x(span.time_ms)},${y(span[key])}`).join(' ');
    picture.append(make('polyline', { class: colour, points }));
    for (const span of known) {
      const tip = make('title', {}, `${clock(span.time_ms)}: ${format(span[key])} ${name}`);
      picture.append(make('circle', { class: colour, cx: x(span.time_ms), cy: y(span[key]), r: 2 }, tip));
    }
    headline.append(make('span', {}, make('b', { class: colour }, format(stats.total[key])), name));
  }
  return make('div', { class: 'card' }, make('h3', {}, title), headline, picture);
}
