// The admin API. Paths are relative, so the dashboard also works under a proxy's prefix.

const TOKEN = "weirgate-token";
const TIMEOUT_MS = 10_000;

export const token = {
  get: () => sessionStorage.getItem(TOKEN),
  set: (value) => sessionStorage.setItem(TOKEN, value),
  forget: () => sessionStorage.removeItem(TOKEN),
};

/** Resolves to the JSON answer. An error that the gateway worded has its `status`. */
export async function call(method, path, body) {
  const headers = {};
  // A header is bytes, and the gateway reads its token as UTF-8.
  if (token.get()) headers.authorization = `Bearer ${String.fromCharCode(...new TextEncoder().encode(token.get()))}`;
  if (body) headers["content-type"] = "application/json";
  const signal = AbortSignal.timeout(TIMEOUT_MS);
  const response = await fetch(`v1/${path}`, { method, headers, signal, body: body && JSON.stringify(body) });
  if (response.ok) return response.status === 204 ? null : response.json();
  const problem = await response.json().catch(() => ({}));
  throw Object.assign(new Error(problem.detail ?? `HTTP ${response.status}`), { status: response.status });
}

export const banPath = ({ kind, id }) => `bans/${kind}/${encodeURIComponent(id)}`;
