// Asking the server. Paths are relative, so that the page also works under a proxy's prefix.

function apiUrl(path, query = []) {
  const search = new URLSearchParams(query).toString();
  return `${location.origin}${location.pathname}api/${path}${search && "?"}${search}`;
}

// Throws an error whose message can be shown as it is.
async function ask(path, query) {
  const response = await fetch(apiUrl(path, query)).catch(() => {
    throw new Error("The server does not answer. Trying again…");
  });
  if (response.ok) return response.json();
  const { detail } = await response.json().catch(() => ({ detail: response.statusText }));
  throw new Error(`The server could not answer: ${detail}.`);
}

// Makes a function that draws its data only if that differs from the last time.
function whenChanged(draw) {
  let last;
  return (...data) => {
    const text = JSON.stringify(data);
    if (text !== last) draw(...data);
    last = text;
  };
}
