// Does what a person and their browser do on the pages of issuer.mjs: sign_in.mjs URL NAME
let [url, login] = process.argv.slice(2);
const cookies = new Map();

for (let body, step = 0; step < 20; step++) {
  const headers = { cookie: [...cookies].map((pair) => pair.join('=')).join('; ') };
  const response = await fetch(url, { method: body ? 'POST' : 'GET', body, headers, redirect: 'manual' });
  for (const cookie of response.headers.getSetCookie()) cookies.set(...cookie.split(';')[0].split(/=(.*)/, 2));
  const page = await response.text();
  const prompt = page.match(/name="prompt" value="(\w+)"/)?.[1];
  body = prompt && new URLSearchParams({ prompt, login, password: 'any' });
  if (response.headers.has('location')) url = new URL(response.headers.get('location'), url);
  else if (!prompt && response.ok) process.exit(0);
  else if (!prompt) throw new Error(`${response.status} ${page}`);
}
process.exit(1);
