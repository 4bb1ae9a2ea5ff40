// node draw.mjs DASHBOARD_FOLDER PROMETHEUS_URL OUT_FOLDER NAME='jobmem-job?var-jobid=5&from=now-1h&to=now' ...
// Leaves NAME.png, and NAME.json with what the page shows. Listens on no port.
import { execSync } from 'node:child_process';
import { readFileSync, writeFileSync } from 'node:fs';
import { chromium } from 'playwright-core';

const [dashboards, prometheus, out, ...pages] = process.argv.slice(2);
const WIDTH = 1400, GRID_ROW_HEIGHT = 38, CONTROLS_HEIGHT = 64;
const HTML = `<meta charset=utf-8><script>grafanaBootData = { settings: {}, user: {}, navTree: [] }</script>
  <link rel=stylesheet href=/page/page.css><div id=root style="display: flex; height: 100vh; padding: 8px"></div>
  <script type=module src=/page/page.js></script>`;

async function answer(route) {
  const { pathname, search } = new URL(route.request().url());
  const [, kind, name] = pathname.split('/');
  if (kind === 'api') return route.fulfill({ json: await (await fetch(prometheus + pathname + search)).json() });
  if (kind === 'json') return route.fulfill({ path: `${dashboards}/${name}.json` });
  if (kind === 'page') return route.fulfill({ path: `${import.meta.dirname}${pathname}` });
  return route.fulfill(kind === 'd' ? { contentType: 'text/html', body: HTML } : { status: 404 });
}

// These two run in the browser.
function isDrawn(count) {
  const panels = [...document.querySelectorAll('[data-panel]')];
  const answered = panels.every(({ dataset }) => dataset.state === 'Done' || dataset.state === 'Error');
  const plotted = panels.every((panel) => panel.dataset.kind !== 'timeseries' || panel.querySelector('canvas, [data-empty]'));
  return panels.length >= count && answered && plotted && !window.traffic.pending;
}

function whatIsShown() {
  const colourOf = (element) => getComputedStyle(element).backgroundImage.match(/rgb[^)]*\)/)?.[0] ?? getComputedStyle(element).backgroundColor;
  const cell = (element) => ({ text: element.innerText.trim(), colour: colourOf(element), link: element.querySelector('a')?.getAttribute('href') });
  const all = (parent, selector) => [...parent.querySelectorAll(selector)];
  const panel = (element) => ({
    ...cell(element.firstElementChild),
    top: element.getBoundingClientRect().top,
    headings: all(element, '[role=columnheader]').map((heading) => heading.innerText.trim()),
    rows: all(element, '[role=row]').map((row) => all(row, '[role=gridcell]').map(cell)).filter((row) => row.length),
    scrollsSideways: all(element, '[role=grid]').some((grid) => grid.scrollWidth > grid.clientWidth + 1),
    legend: all(element, 'li button').map((entry) => entry.innerText).filter(Boolean),
  });
  return {
    panels: Object.fromEntries(all(document, '[data-panel]').map((element) => [element.dataset.panel, panel(element)])),
    options: Object.fromEntries(window.variables.map(({ state }) => [state.name, state.options.map(({ value }) => value)])),
    queries: window.traffic.queries,
  };
}

const executablePath = execSync('command -v chromium').toString().trim();
const browser = await chromium.launch({ executablePath, args: ['--disable-gpu', '--disable-quic'] });
const context = await browser.newContext({ locale: 'en-US', timezoneId: 'UTC' });
await context.route('**', answer);
const page = await context.newPage();
let errors;
page.on('pageerror', (error) => errors.push(error.stack.slice(0, 400)));
page.on('console', (line) => line.type() === 'error' && !line.text().includes('404') && errors.push(line.text().slice(0, 400)));
for (const [, name, address] of pages.map((word) => word.match(/^(.*?)=(.*)$/s))) {
  const { panels } = JSON.parse(readFileSync(`${dashboards}/${address.split('?')[0]}.json`));
  const gridRows = Math.max(...panels.map(({ gridPos }) => gridPos.y + gridPos.h));
  errors = [];
  await page.setViewportSize({ width: WIDTH, height: gridRows * GRID_ROW_HEIGHT + CONTROLS_HEIGHT });
  await page.goto(`http://localhost/d/${address}`, { timeout: 120_000 });
  await page.waitForFunction(isDrawn, panels.filter(({ repeat }) => !repeat).length, { timeout: 120_000, polling: 200 }).catch((error) => errors.push(error.message));
  await page.screenshot({ path: `${out}/${name}.png`, animations: 'disabled', timeout: 120_000 });
  writeFileSync(`${out}/${name}.json`, JSON.stringify({ errors, ...(await page.evaluate(whatIsShown)) }, null, 1));
}
await browser.close();
