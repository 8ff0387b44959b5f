// Keeps the three sections up to date, and sends the person's decisions.

const $ = (selector) => document.querySelector(selector);
const token = new URLSearchParams(location.search).get('token');
/** A card that has just appeared or moved ignores clicks for this long: they were meant for another. */
const SETTLE_MS = 600;

async function ask(path, parameters = {}, method = 'GET') {
  const gone = () => Promise.reject(new Error('The console has stopped. Start `ferrule console` again.'));
  const response = await fetch(`/api/${path}?${new URLSearchParams({ ...parameters, token })}`, { method }).catch(gone);
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

/** Draws what `load` gives, every `pause` ms while the page is in view. Returns a function that does so at once. */
function keepFresh(pause, load, draw) {
  let [timer, turn, drawn] = [undefined, 0, undefined];
  async function refresh() {
    clearTimeout(timer);
    const own = ++turn;
    const isCurrent = () => own === turn;
    try {
      const data = await load(isCurrent);
      if (!isCurrent()) return;
      // Drawing the same again would lose the selection and the focus.
      if (drawn !== (drawn = JSON.stringify(data))) draw(data);
      $('#trouble').textContent = '';
    } catch (error) {
      $('#trouble').textContent = error.message;
    }
    if (isCurrent()) timer = setTimeout(() => document.hidden || refresh(), pause);
  }
  document.addEventListener('visibilitychange', refresh);
  refresh();
  return refresh;
}

const row = (cells) => make('tr', {}, ...cells.map(([text, style = '']) => make('td', { class: style, title: text }, text)));

function waitingCard({ id, text, is_call, can_remember }) {
  const button = (decision, name) => {
    const element = make('button', { class: decision, disabled: '' }, name);
    setTimeout(() => (element.disabled = false), SETTLE_MS);
    element.onclick = async () => {
      $('#decided').textContent = await ask(`waiting/${id}/${decision}`, {}, 'POST').catch((error) => error.message);
      refreshWaiting();
    };
    return element;
  };
  const always = can_remember ? [button('remember', 'Always allow')] : [];
  const buttons = [button('accept', is_call ? 'Allow once' : 'Accept the change'), ...always, button('refuse', 'Refuse')];
  const actions = make('div', { class: 'bar' }, ...buttons, make('span', { class: 'code' }, id));
  return make('div', { class: 'card' }, make('pre', {}, text), actions);
}

const refreshWaiting = keepFresh(1000, () => ask('waiting'), (all) => {
  $('#waiting').replaceChildren(...all.map(waitingCard));
  $('#nothing-waits').hidden = all.length > 0;
  document.title = all.length ? `(${all.length}) Ferrule` : 'Ferrule';
});

const figuresRow = (figures) =>
  row([
    [figures.tool ?? figures.caller],
    [figures.calls.toLocaleString('en'), 'number'],
    [(figures.flagged ? '▼ ' : '') + percent(figures.success_rate), figures.flagged ? 'number flagged' : 'number'],
    [duration(figures.p50_ms), 'number'],
    [duration(figures.p95_ms), 'number'],
    [count(figures.tokens_per_conversation), 'number'],
    [count(figures.tokens_saved), 'number'],
    [figures.errors.slice(0, 1).map((error) => `${error.count} × ${error.message}`).join('')],
  ]);

const refreshFigures = keepFresh(5000, () => ask('stats', { hours: $('#period').value }), (period) => {
  $('#charts').replaceChildren(
    chart('Success rate', [['success_rate', `of ${count(period.stats.total.succeeded + period.stats.total.failed)} calls`]], percent, period),
    chart('Latency', [['p50_ms', 'p50'], ['p95_ms', 'p95']], duration, period),
    chart('Tokens', [['tokens_per_conversation', 'per conversation'], ['tokens_saved', 'saved']], count, period),
  );
  const groups = period.stats[$('#group').value].toSorted((a, b) => b.flagged - a.flagged);
  $('#groups tbody').replaceChildren(...groups.slice(0, 500).map(figuresRow));
  $('#groups').hidden = !groups.length;
});
$('#period').onchange = $('#group').onchange = refreshFigures;

async function showDetail(id) {
  const call = await ask(`calls/${id}`).catch((error) => void ($('#trouble').textContent = error.message));
  if (!call) return;
  const fields = {
    Time: clock(call.time_ms, true),
    Outcome: call.outcome,
    Decision: call.decision,
    Caller: call.caller,
    Server: call.server,
    Cost: `${duration(call.duration_ms)}, ${call.tokens} tokens, ${call.tokens_saved} of them saved`,
    Client: call.client,
    Conversation: call.conversation,
    Trace: call.trace,
    Arguments: call.arguments,
    Result: call.text,
    'As JSON': call.result,
  };
  const entry = ([name, text]) => (text ? [make('dt', {}, name), make('dd', {}, make('pre', {}, text))] : []);
  $('#detail-title').textContent = call.tool;
  $('#detail dl').replaceChildren(...Object.entries(fields).flatMap(entry));
  $('#detail').showModal();
}
$('#close').onclick = () => $('#detail').close();

function callRow(call) {
  const element = row([
    [clock(call.time_ms, true)],
    [call.outcome, call.outcome],
    [call.caller],
    [call.tool],
    [call.arguments ?? '', 'code'],
    [duration(call.duration_ms), 'number'],
    [count(call.tokens), 'number'],
  ]);
  element.tabIndex = 0;
  element.onclick = () => showDetail(call.id);
  element.onkeyup = (event) => event.key === 'Enter' && showDetail(call.id);
  return element;
}

/** `from` is where the list starts, if not with the newest call. `older` is what a search has found further back. */
let page = {};

async function loadCalls(isCurrent) {
  const words = $('#search').value;
  let found = await ask('calls', { words, ...(page.from && { from: page.from }) });
  // The newest stretch is searched on each refresh, and the older ones once.
  if (!found.calls.length && page.older) return page.older;
  const own = page;
  while (!found.calls.length && found.next && isCurrent()) {
    $('#no-calls').textContent = `Searching, with ${count(found.next)} records to go…`;
    found = await ask('calls', { words, from: found.next });
    if (found.calls.length || !found.next) own.older = found;
  }
  return found;
}

const refreshCalls = keepFresh(1000, async (isCurrent) => ({ ...(await loadCalls(isCurrent)), words: $('#search').value }), ({ calls, next, words }) => {
  $('#calls tbody').replaceChildren(...calls.map(callRow));
  $('#calls').hidden = !calls.length;
  const none = words || page.from ? 'No further call fits.' : 'No calls yet. They appear here as `ferrule serve` gets them.';
  $('#no-calls').textContent = calls.length ? '' : none;
  $('#older').hidden = !next;
  $('#older').onclick = () => turnTo(next);
});

function turnTo(from) {
  page = { from };
  $('#newest').hidden = !from;
  refreshCalls();
}
$('#search').oninput = $('#newest').onclick = () => turnTo(undefined);
