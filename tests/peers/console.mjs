// Uses the console as a person would, in the Chromium on the PATH: console.mjs empty|busy URL SCREENSHOT_FOLDER
import assert from 'node:assert/strict';
import { execSync } from 'node:child_process';
import { chromium } from 'playwright-core';

const [scene, url, folder] = process.argv.slice(2);
const browser = await chromium.launch({ executablePath: execSync('command -v chromium').toString().trim() });
const page = await browser.newPage({ viewport: { width: 1240, height: 1100 } });
const troubles = [];
page.on('pageerror', (error) => troubles.push(error.message));
page.on('console', (message) => message.type() === 'error' && troubles.push(message.text()));
page.on('request', (request) => request.url().startsWith(new URL(url).origin) || troubles.push(request.url()));
const see = (text, within = page) => within.getByText(text).first().waitFor();
const shoot = (name) => page.screenshot({ path: `${folder}/${name}.png` });
const card = (text) => page.locator('#waiting .card', { hasText: text });
const [calls, markup] = [page.locator('#calls tbody tr'), '<img src=x onerror='];

await page.goto(url);
if (scene === 'empty') {
  for (const text of ['Nothing waits', 'No calls in this period', 'No calls yet']) await see(text);
  await shoot('empty');
} else {
  await see(markup, card('has changed'));
  await see('\\u{202e}', card('has changed'));
  await see('▼ 83.3%');
  await see(markup, calls);
  await page.locator('#waiting button:enabled').first().waitFor();
  await shoot('busy');

  await page.getByRole('button', { name: 'Older calls' }).click();
  await calls.nth(14).waitFor({ state: 'detached' });
  await page.getByLabel('Search').fill('OFFICE__SAY');
  await calls.nth(1).waitFor({ state: 'detached' });
  await calls.filter({ hasText: 'office__say' }).click();
  await see('12345678901234567891', page.locator('#detail'));
  await see(`${markup}"document.title='broken'">`, page.locator('#detail'));
  await shoot('detail');
  await page.getByRole('button', { name: 'Close' }).click();
  await page.getByLabel('Search').fill('nowhere');
  await see('No further call fits');

  for (const [text, name] of [['for bob', 'Refuse'], ['for ada', 'Allow once'], ['has changed', 'Accept the change']]) {
    await card(text).getByRole('button', { name }).click();
    await card(text).waitFor({ state: 'detached' });
  }
  await see('Nothing waits');
}
assert.equal(await page.locator('body img, body script').count(), 0);
assert.equal(await page.title(), 'Ferrule');
assert.deepEqual(troubles, []);
await browser.close();
